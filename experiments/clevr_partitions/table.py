"""The experiment's tables, as Markdown."""

from typing import Any

import numpy as np

from experiments import tables
from experiments.clevr_partitions.scoring import NAMED, UNNAMED


def markdown(result: dict[str, Any]) -> str:
    return f"{_perception(result['scores'])}\n{_shares(result)}"


def _percent(shares: Any, digits: int = 2) -> str:
    return tables.spread(100 * np.array(shares), digits)


def _perception(scores: dict[str, Any]) -> str:
    sources = scores.values()
    rows = [
        [key, *(f"{s[key]:,}" for s in sources)] for key in ("scenes", "objects", "objects found")
    ]
    rows.append(["position RMSE, % of the width", *(_percent(s["position RMSE"]) for s in sources)])
    for name in (*NAMED, *UNNAMED):
        cells = (
            f"{_percent(s['end to end'][name])}; {_percent(s['found'][name])}" for s in sources
        )
        origin = ", by a probe on else" if name in UNNAMED else ""
        rows.append([f"{name}{origin}, % of all objects; of those found", *cells])
    return tables.markdown(["held-out scenes", *scores], rows)


def _shares(result: dict[str, Any]) -> str:
    found = {f"else, γ = {result['gamma']:g}": result["shares"]}
    found["the auto-code, not split"] = result["auto-code shares"]
    found |= {f"the scan, γ = {one['gamma']:g}": one["shares"] for one in result["scan"]}
    return tables.markdown(
        ["% of the entropy that a probe finds in", *result["shares"]],
        ([name, *(_percent(share, 1) for share in row.values())] for name, row in found.items()),
    )

"""Our figures beside the paper's and theory."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from experiments import tables
from experiments.tables import spread

_Row = tuple[str, str, str, str]


def markdown(result: dict[str, Any]) -> str:
    header = "", "ours: mean (least to most)", "paper", "theory"
    rows = [*_loop_rows(result), *(_task_rows(result["tasks"]) if "tasks" in result else ())]
    return "\n".join([tables.markdown(header, rows), *_warnings(result), ""])


def _order(values: Any) -> str:
    """The digits from most to least, with "=" between those that tie."""
    ranked = sorted(range(10), key=lambda digit: -values[digit])
    return " ".join(
        "=".join(map(str, tied)) for _, tied in itertools.groupby(ranked, values.__getitem__)
    )


def _loop_rows(result: dict[str, Any]) -> Iterator[_Row]:
    parity, ink, before = (result[key] for key in ("parity", "ink", "before"))
    yield "digit accuracy", spread(result["digit_accuracy"], 4), "0.9815", ""
    yield "digit in else, nats", spread(before["audit"]["leak"]["digit"]), "under 0.1", "0"
    yield "pixel MSE", spread(before["audit"]["mse"], 4), "", ""
    yield "parity from digit", spread(parity["nats"]["digit"]), "0.702", "0.693"
    yield "parity from else", spread(parity["nats"]["else"]), "0.002", "0"
    yield "ink from digit", spread(ink["nats"]["digit"]), "1.498", "above 0"
    yield "ink from else", spread(ink["nats"]["else"]), "2.045", "above 0"
    yield "ink R²", spread(ink["score"]), "", ""
    yield "ink R², no bottleneck", spread(ink["ceiling"]), "", ""
    first = _order(ink["codes_by_digit"]["medians"][0])
    yield "digits by ink code, first seed", first, "0 8 2 3 6 5 9 4 7 1", _order(result["mean_ink"])
    yield "its rank correlation with mean ink", spread(ink["rank_correlation"]), "", "1"
    for stage, paper, theory in (("before", "0.492", ""), ("after", "0.194", "0")):
        if stage not in result:
            return
        largest = np.max(result[stage]["correlations"], axis=1)
        yield (
            f"ink code and a unit of else, largest correlation, {stage}",
            spread(largest),
            paper,
            theory,
        )
        probe = spread(result[stage]["probe_r2"])
        yield f"within-digit ink that a probe finds in else, R², {stage}", probe, "", theory
    after = result["after"]
    yield "digit in else, nats, after", spread(after["audit"]["leak"]["digit"]), "", "0"
    yield "pixel MSE, after", spread(after["audit"]["mse"], 4), "", ""


def _task_rows(tasks: dict[str, Any]) -> Iterator[_Row]:
    """Each figure is over all tasks and seeds, but for the constant target, which reads zero."""
    read = [task for task in tasks.values() if task["plain"]]
    for kind, label in (("plain", "tasks"), ("auxiliary", "tasks with auxiliary auto-encoding")):
        for name, paper in (("digit", "on theory"), ("else", "overshoots")):
            excess = [np.array(task[kind]["nats"][name]) - task["theory"][name] for task in read]
            yield f"{label}: nats from {name}, less theory", spread(excess), paper, "0"
        yield f"{label}: accuracy", spread([task[kind]["score"] for task in read]), "", ""
    lost = [
        np.array(task["plain"]["ceiling"]) - task["ceiling_from_group_alone"]
        for task in read
        if task["ceiling_from_group_alone"]
    ]
    yield "control: accuracy lost with only the digit's group", spread(lost), "", "0"


def _warnings(result: dict[str, Any]) -> Iterator[str]:
    readings = {name: result[name] for name in ("parity", "ink")}
    for name, task in result.get("tasks", {}).items():
        readings |= {name: task["plain"], f"{name} auxiliary": task["auxiliary"]}
    doubted: dict[str, list[str]] = {}
    for name, reading in readings.items():
        for code in {doubt["code"] for doubt in reading["warnings"]} if reading else ():
            doubted.setdefault(code, []).append(name)
    for code, names in sorted(doubted.items()):
        yield f"- Warning `{code}`: {', '.join(names)}."

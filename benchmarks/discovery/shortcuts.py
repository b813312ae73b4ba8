"""Whether the description names a shortcut that was planted in real data."""

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import measuring
from benchmarks.discovery import cases, peers
from experiments.store import write_json
from experiments.tables import markdown
from pij._discovery import source
from pij._discovery.arguments import Arguments, understand
from pij._discovery.describing import Condition
from pij._discovery.embedding import Embedded, Tools
from pij._discovery.gather import gather

_KINDS = {"word": 12, "patch": 6, "colour": 6, "column": 12}
_LISTED = 5  # Features that a baseline may offer.


class _Remembering(Tools):
    """The default encoders, whose vectors the baselines then get with no second pass."""

    _vectors: np.ndarray | None = None

    def encode(self, how: Embedded, data: np.ndarray) -> np.ndarray:
        if self._vectors is None:
            self._vectors = super().encode(how, data)
        return self._vectors


def _run(case: cases.Case) -> dict[str, Any]:
    began, tools = time.perf_counter(), _Remembering()
    asked = Arguments(case.concepts, case.decisions, case.rest, None, None, {}, None, None)
    given, request = understand(asked, tools, 0, None)
    found = gather(given, request)  # These are the steps of `pij.discover`, with its defaults.
    seconds, said = time.perf_counter() - began, [*found.descriptions.values()]
    named = {"pij": [case.names(sentence) for sentence in said]}
    # The baselines get pij's words, regions and columns, and k-means its encoder's vectors.
    _, features = source.fit(request.rest, np.arange(given.count), tools)
    design = peers.design(case.concepts)
    for name in peers.NAMES:
        places = peers.top_features(name, design, case.decisions, features.probed, features.named)
        terms = [features.terms[place] for place in places[:_LISTED]]
        named[name] = [case.names(str(Condition(term, True, 0.0))) for term in terms]
    print(
        f"{case.what}; flips {case.flips:.2f}; {seconds:.0f} s; {named['pij']}", *said, sep="\n  "
    )
    return {
        "what": case.what,
        "flips": case.flips,
        "named": named,
        "said": said,
        "seconds": seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of real data")
    parser.add_argument("--out", type=Path, required=True, help="folder for result.json")
    parser.add_argument("--first", type=int, default=600, help="the seed of the first case")
    parser.add_argument("--most", type=int, default=12, help="cases of each kind")
    options = parser.parse_args()
    result: dict[str, Any] = {
        kind: [
            _run(getattr(cases, kind)(options.data, options.first + number))
            for number in range(min(count, options.most))
        ]
        for kind, count in _KINDS.items()
    }
    methods, rows = ["pij", *peers.NAMES], []
    every = [run for some in result.values() for run in some]
    for kind, runs in (result | {"all": every}).items():
        flips = [run["flips"] for run in runs]
        counts = [
            "{}, {}".format(*(sum(any(run["named"][m][:most]) for run in runs) for most in (99, 1)))
            for m in methods
        ]
        rows.append([kind, str(len(runs)), f"{min(flips):.2f} to {max(flips):.2f}", *counts])
    print(markdown(["shortcut", "cases", "flips", *(f"{m}: named, first" for m in methods)], rows))
    write_json(options.out / "result.json", result | {"machine": measuring.machine()})


if __name__ == "__main__":
    main()

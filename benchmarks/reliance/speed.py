"""Times a first call of `pij.measure` on 20,000 rows and five categories, against two baselines.

One is a gradient-boosted fit for each left-out concept, and the other an earlier release. Each
timing is of CPU time in a new process, and leaves out that process's imports. It then times ten
times the rows, for a table that is counted and for one of numbers.
"""

import argparse
import collections
import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import measuring

ROWS, SIZES = 20_000, (10, 8, 4, 3, 2)
_TIMED = """
import sys, time
import numpy as np
{imports}
concepts = dict(np.load(sys.argv[1]))
y = concepts.pop("y")
x = np.column_stack(list(concepts.values()))
began = time.process_time()
{call}
print(time.process_time() - began)
"""
_PIJ = _TIMED.format(imports="import pandas, pij", call="pij.measure(concepts, y)")
_BOOSTED = _TIMED.format(
    imports="from sklearn.ensemble import HistGradientBoostingClassifier as Model",
    call="[Model(random_state=0).fit(np.delete(x, i, axis=1), y) for i in range(x.shape[1])]",
)


def problems(rng: np.random.Generator, rows: int = ROWS) -> dict[str, dict[str, np.ndarray]]:
    concepts = {
        name: rng.integers(size, size=rows) for name, size in zip("abcde", SIZES, strict=True)
    }
    (a, b, c, d, e), luck = concepts.values(), rng.random(rows)
    targets = {
        "2 classes, an exact rule of two concepts": (a % 2 == 1) & (b < 3),
        "2 classes, a noisy XOR of two": (a % 2 == 1) ^ (b < 3) ^ (luck < 0.1),
        "2 classes, odds that all five move": luck
        < 1 / (1 + np.exp(3 - a / 4 - b / 4 - c / 2 + d / 2 - e)),
        "10 classes, with a shortcut": np.where(luck < 0.1, b, a),
    }
    return {name: concepts | {"y": y} for name, y in targets.items()}


def numbers(rng: np.random.Generator, rows: int) -> dict[str, dict[str, np.ndarray]]:
    x = rng.normal(size=(rows, 5))
    score = np.tanh(x[:, :3] @ np.random.default_rng(0).normal(size=(3, 8))).sum(axis=1)
    targets = {"5 numbers, a network's decision": score > 0, "5 numbers, its score": score}
    return {name: dict(zip("abcde", x.T, strict=True)) | {"y": y} for name, y in targets.items()}


def seconds(program: str, file: Path, checkout: Path | None = None) -> float:
    """Python looks for pij first in the folder that it runs in."""
    command = [sys.executable, "-c", program, str(file)]
    return float(subprocess.run(command, cwd=checkout, capture_output=True, check=True).stdout)


def _spread(times: list[float]) -> str:
    return f"{np.median(times):.3f} s ({min(times):.3f} to {max(times):.3f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="folder for result.json")
    parser.add_argument("--earlier", type=Path, help="a checkout of the release to compare with")
    parser.add_argument("--turns", type=int, default=5, help="of each timing")
    options = parser.parse_args()
    programs = {"pij": (_PIJ, None), "boosted": (_BOOSTED, None)}
    if options.earlier:
        programs["earlier"] = _PIJ, options.earlier
    results: dict[str, dict[str, list[float]]] = collections.defaultdict(dict)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "rows.npz")
        for name, arrays in problems(np.random.default_rng(7)).items():
            np.savez(file, allow_pickle=False, **arrays)
            for _ in range(options.turns):
                for label, (program, checkout) in programs.items():
                    results[name].setdefault(label, []).append(seconds(program, file, checkout))
            print(name, {label: _spread(each) for label, each in results[name].items()}, flush=True)
        for make, rows in itertools.product((problems, numbers), (2000, ROWS, 10 * ROWS)):
            for name, arrays in make(np.random.default_rng(7), rows).items():
                np.savez(file, allow_pickle=False, **arrays)
                results[name][f"{rows} rows"] = [seconds(_PIJ, file)]
                print(
                    f"{name}, {rows:,} rows: {results[name][f'{rows} rows'][0]:.2f} s", flush=True
                )
    options.out.mkdir(parents=True, exist_ok=True)
    report = {"machine": measuring.machine(), "results": results}
    (options.out / "result.json").write_text(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()

"""Times a first call of `pij.measure` on 20,000 rows and five categories, against two baselines.

One is a gradient-boosted fit for each left-out concept, and the other an earlier release. Each
timing has a new process, and leaves out that process's imports.
"""

import argparse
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
began = time.perf_counter()
{call}
print(time.perf_counter() - began)
"""
_PIJ = _TIMED.format(imports="import pandas, pij", call="pij.measure(concepts, y)")
_BOOSTED = _TIMED.format(
    imports="from sklearn.ensemble import HistGradientBoostingClassifier as Model",
    call="[Model(random_state=0).fit(np.delete(x, i, axis=1), y) for i in range(x.shape[1])]",
)


def problems(rng: np.random.Generator) -> dict[str, dict[str, np.ndarray]]:
    concepts = {
        name: rng.integers(size, size=ROWS) for name, size in zip("abcde", SIZES, strict=True)
    }
    (a, b, c, d, e), luck = concepts.values(), rng.random(ROWS)
    targets = {
        "2 classes, an exact rule of two concepts": (a % 2 == 1) & (b < 3),
        "2 classes, a noisy XOR of two": (a % 2 == 1) ^ (b < 3) ^ (luck < 0.1),
        "2 classes, odds that all five move": luck
        < 1 / (1 + np.exp(3 - a / 4 - b / 4 - c / 2 + d / 2 - e)),
        "10 classes, with a shortcut": np.where(luck < 0.1, b, a),
    }
    return {name: concepts | {"y": y} for name, y in targets.items()}


def seconds(program: str, file: Path, checkout: Path | None = None) -> float:
    """Python looks for pij first in the folder that it runs in."""
    command = [sys.executable, "-c", program, str(file)]
    return float(subprocess.run(command, cwd=checkout, capture_output=True, check=True).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="folder for result.json")
    parser.add_argument("--earlier", type=Path, help="a checkout of the release to compare with")
    parser.add_argument("--turns", type=int, default=5, help="the earlier release gets only one")
    options = parser.parse_args()
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "rows.npz")
        for name, arrays in problems(np.random.default_rng(7)).items():
            np.savez(file, allow_pickle=False, **arrays)
            ours, boosted = np.transpose(
                [[seconds(p, file) for p in (_PIJ, _BOOSTED)] for _ in range(options.turns)]
            )
            earlier = options.earlier and seconds(_PIJ, file, options.earlier)
            results[name] = {"pij": ours.tolist(), "boosted": boosted.tolist(), "earlier": earlier}
            usual, ratios = np.median(ours), boosted / ours
            print(
                f"{name}: {usual:.3f} s ({ours.min():.3f} to {ours.max():.3f}); boosted "
                f"{np.median(boosted):.2f} s, "
                f"{np.median(ratios):.1f}× ({ratios.min():.1f} to {ratios.max():.1f})",
                f"; earlier {earlier:.1f} s, {earlier / usual:.0f}×" if earlier else "",
                sep="",
                flush=True,
            )
    options.out.mkdir(parents=True, exist_ok=True)
    report = {"machine": measuring.machine(), "results": results}
    (options.out / "result.json").write_text(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()

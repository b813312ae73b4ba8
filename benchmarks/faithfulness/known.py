"""How true explanations and fakes rank, for models whose Shapley values are known."""

import argparse
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from benchmarks import measuring
from benchmarks.faithfulness import models, peers
from experiments.store import write_json
from experiments.tables import markdown
from pij import infoexplain
from pij.infoexplain._faithfulness.testing import ROWS

TRUE = ("Shapley values", "the same, from the mean row")
_NOISES = (0.25, 0.5, 1, 2, 4)  # Times the signal.
FAKES = ("another model's", "noise 1", "shuffled", "untrained", "x itself", "the output")
_METRICS = ("faithfulness", "consistency", "infidelity", "Quantus")


def _explanations(problem: models.Problem, rng: np.random.Generator) -> dict[str, np.ndarray]:
    x, background, model = problem.x, problem.background, problem.model
    true = model.shapley(x, background)
    found = {TRUE[0]: true, TRUE[1]: model.shapley(x, x.mean(axis=0, keepdims=True))}
    found |= {
        f"noise {size}": true + size * true.std() * rng.normal(size=x.shape) for size in _NOISES
    }
    return found | {
        "another model's": problem.other.shapley(x, background),
        "shuffled": rng.permutation(true.reshape(len(x), -1), axis=1).reshape(x.shape),
        "untrained": problem.untrained.shapley(x, background),
        "x itself": x,
        "the output": np.repeat(model.output(x) / x[0].size, x[0].size).reshape(x.shape),
    }


def _run(family: str, seed: int, with_peers: bool) -> dict[str, Any]:
    problem = models.draw(family, seed)
    x, output = problem.x, problem.model.output
    explanations, times = _explanations(problem, np.random.default_rng(seed)), [time.perf_counter()]
    options: dict[str, Any] = {"x": x, "seeds": 3, "controls": False, "jobs": 1}
    plain = infoexplain.compare(explanations, output(x) > 0, **options)
    times.append(time.perf_counter())
    ranking = infoexplain.compare(explanations, output(x) > 0, model=output, **options)
    times.append(time.perf_counter())
    scores = {
        "faithfulness": {name: one.value for name, one in ranking.faithfulness.items()},
        "consistency": {name: one["tree"] for name, one in plain.consistency.items()},
    }
    seconds = {"consistency": times[1] - times[0]}
    seconds["faithfulness"] = times[2] - times[1] - seconds["consistency"]
    others = {"infidelity": peers.infidelity, "Quantus": peers.correlation} if with_peers else {}
    for name, metric in others.items():
        began = time.perf_counter()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            scores[name] = {
                label: metric(output, x[:ROWS], one[:ROWS], x.mean(axis=0))
                for label, one in explanations.items()
            }
        seconds[name] = time.perf_counter() - began
    about = {"family": family, "seed": seed, "recommended": ranking.recommended}
    return about | {"scores": scores, "seconds": seconds}


def _table(runs: list[dict[str, Any]]) -> str:
    metrics = [metric for metric in _METRICS if metric in runs[0]["scores"]]

    def line(title: str, of_scores: Any, some: list[dict[str, Any]] = runs) -> list[str]:
        return [title, *(str(sum(of_scores(run["scores"][m]) for run in some)) for m in metrics)]

    def below(*fakes: str) -> Any:
        return lambda s: max(s[fake] for fake in fakes) < min(s[true] for true in TRUE)

    def falling(s: dict[str, float]) -> float:
        ladder = [s[TRUE[0]], *(s[f"noise {size}"] for size in _NOISES)]
        return float(np.nan_to_num(-stats.spearmanr(range(len(ladder)), ladder).statistic))

    lines = [line(f"{fake} below both", below(fake)) for fake in FAKES]
    lines.append(line(f"every fake below both, of {len(runs)}", below(*FAKES)))
    for family in models.FAMILIES:
        lines.append(
            line(f"in {family}", below(*FAKES), [r for r in runs if r["family"] == family])
        )
    lines.append(line("noise lowers it, by a rank correlation of 0.9", lambda s: falling(s) >= 0.9))
    times = [f"{np.median([run['seconds'][m] for run in runs]):.2f}" for m in metrics]
    return markdown(["", *metrics], [*lines, ["median seconds, for 12 explanations", *times]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="folder for result.json")
    parser.add_argument("--first", type=int, default=1000, help="the seed of the first model")
    parser.add_argument("--models", type=int, default=10, help="of each family")
    parser.add_argument("--no-peers", action="store_true", help="leave out Captum and Quantus")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.models)
    runs = [_run(family, s, not options.no_peers) for family in models.FAMILIES for s in seeds]
    print(_table(runs))
    print(f"A true explanation is recommended for {sum(r['recommended'] in TRUE for r in runs)}.")
    write_json(options.out / "result.json", {"runs": runs, "machine": measuring.machine()})


if __name__ == "__main__":
    main()

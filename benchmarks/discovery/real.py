"""Whether labels that people gave come out, when they are hidden behind one target.

The data is NLU++ (Casanueva and others, 2022), CEBaB 1.1 (Abraham and others, 2022), both CC BY
4.0, and MNIST with the cohorts of QMNIST (Yadav and Bottou, 2019; BSD).
"""

import argparse
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegressionCV

import pij
from benchmarks import measuring
from benchmarks.discovery import peers
from benchmarks.discovery.cases import ASPECTS
from experiments.store import write_json
from experiments.tables import markdown
from pij.data import mnist

_LEAST_TEXTS = 100  # That an intent must have to be drawn.
_CEILING = "true labels"


class Problem(NamedTuple):
    """The `labels` [rows, some] are for scoring alone."""

    rest: Any
    y: np.ndarray
    labels: np.ndarray
    named: dict[str, np.ndarray]
    groups: np.ndarray | None = None


def _sum(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    weights = rng.uniform(1, 2, labels.shape[1]) * rng.choice([-1, 1], labels.shape[1])
    return labels @ weights + 0.5 * rng.normal(size=len(labels))


def intents(data: Path, seed: int) -> Problem:
    frame, rng = pd.read_csv(data / "nlupp/banking.csv"), np.random.default_rng(seed)
    every = frame.intents.fillna("").str.get_dummies("|").to_numpy(bool)
    labels = rng.choice(every[:, every.sum(axis=0) >= _LEAST_TEXTS], 4, replace=False, axis=1)
    return Problem(frame.text.tolist(), _sum(labels, rng), labels, {})


def yes_or_no(data: Path, seed: int) -> Problem:
    problem = intents(data, seed)
    return problem._replace(y=problem.y > np.median(problem.y))


def _reviews(data: Path) -> pd.DataFrame:
    parts = [pd.read_csv(data / "cebab" / f"{name}.csv") for name in ("observed", "edited")]
    frame = pd.concat(parts, ignore_index=True)
    return frame.assign(stars=pd.to_numeric(frame.stars, errors="coerce")).dropna(subset="stars")


def aspects(data: Path, seed: int) -> Problem:
    """Praise or blame of each of the four aspects."""
    frame, rng = _reviews(data), np.random.default_rng(seed)
    labels = frame[ASPECTS].to_numpy(str) == rng.choice(["Positive", "Negative"], 4)
    return Problem(frame.text.tolist(), _sum(labels, rng), labels, {}, frame.original_id.to_numpy())


def stars(data: Path, seed: int) -> Problem:
    """The reviews' stars, with three aspects named. Praise and blame of the fourth are scored."""
    frame, hidden = _reviews(data), ASPECTS[seed % 4]
    named = {name: frame[name].fillna("not given").to_numpy(str) for name in ASPECTS}
    labels = named.pop(hidden)[:, None] == ["Positive", "Negative"]
    y, groups = frame.stars.to_numpy(float), frame.original_id.to_numpy()
    return Problem(frame.text.tolist(), y, labels, named, groups)


def cohort(data: Path, seed: int) -> Problem:
    """Whether a school pupil wrote it. The target also goes with the digit, which is named."""
    (images, digits, _), rng = mnist(data / "mnist"), np.random.default_rng(seed)
    about = np.loadtxt(data / "qmnist/qmnist-train-labels.tsv.gz", int)[:4000]
    assert np.array_equal(about[:, 0], digits[:4000])
    labels = about[:, 1:2] == 4
    y = _sum(labels, rng) + rng.normal(size=10)[about[:, 0]]
    return Problem(images[:4000], y, labels, {"digit": about[:, 0]}, about[:, 2])


_DRAWS = {intents: 10, yes_or_no: 10, aspects: 5, stars: 4, cohort: 3}


def _ceiling(x: np.ndarray, labels: np.ndarray, search: np.ndarray, held: np.ndarray) -> float:
    """The mean F1 of logistic regression on each true label."""
    fit = LogisticRegressionCV(
        Cs=[0.01, 0.1, 1], cv=3, l1_ratios=[0], scoring="f1", use_legacy_attributes=False
    )
    each = ((one[held], fit.fit(x[search], one[search]).predict(x[held])) for one in labels.T)
    return float(np.mean([peers.best_f1(truth, [guess]) for truth, guess in each]))


def _run(problem: Problem, vectors: np.ndarray, others: peers.Peers, seed: int) -> dict[str, Any]:
    def f1(offered: list[np.ndarray]) -> float:
        offered = [one[held] for one in offered]
        return float(np.mean([peers.best_f1(label, offered) for label in problem.labels[held].T]))

    began = time.process_time()
    options: dict[str, Any] = {"groups": problem.groups, "seed": seed}
    found = pij.discover(problem.named, problem.y, rest=vectors, **options)
    seconds, search, held = time.process_time() - began, found.searched, found.held_out
    scores = {"pij": f1([*found.concepts.values()])}
    encoder = peers.looked_up(problem.rest, vectors)
    raw = pij.discover(
        problem.named, problem.y, rest=problem.rest, encoder=encoder, test=held, **options
    )
    scores["pij, with words or regions"] = f1([*raw.concepts.values()])
    named = peers.design(problem.named, len(vectors))
    for name, size in ((name, size) for name in peers.NAMES for size in peers.SIZES):
        scores[f"{name}/{size}"] = f1(others.offers(name, size, named, problem.y, search))
    x = (vectors - vectors.mean(axis=0)) / (vectors.std(axis=0) + 1e-9)
    scores[_CEILING] = _ceiling(x, problem.labels, search, held)
    if isinstance(problem.rest, list):  # The words weigh as much as the vectors, as in pij.
        words = CountVectorizer(min_df=5, binary=True).fit_transform(problem.rest).toarray()
        x = np.c_[x, words * (x.shape[1] / words.var(axis=0).sum()) ** 0.5]
        scores[f"{_CEILING}, with words"] = _ceiling(x, problem.labels, search, held)
    counts = [len(found.concepts), len(raw.concepts)]
    about = {"concepts": counts, "seconds": seconds, "said": [*raw.descriptions.values()]}
    return {"f1": scores} | about


def _table(result: dict[str, list[dict[str, Any]]]) -> str:
    columns = []
    for runs in result.values():
        frame = pd.DataFrame([run["f1"] for run in runs])
        best = frame.mean().groupby(lambda name: name.split("/")[0], sort=False).idxmax()
        cells = {k: f"{frame[v].mean():.3f} ± {frame[v].std():.2f}" for k, v in best.items()}
        columns.append(cells | {"most concepts": str(np.max([r["concepts"] for r in runs]))})
    return markdown(["F1", *result], [[k, *(one[k] for one in columns)] for k in columns[0]])


def main() -> None:
    kinds = {draw.__name__: draw for draw in _DRAWS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of real data")
    parser.add_argument("--out", type=Path, required=True, help="folder for result.json")
    parser.add_argument("--first", type=int, default=1000, help="the seed of the first draw")
    parser.add_argument("--only", nargs="+", choices=kinds, default=kinds, help="of the problems")
    options, result = parser.parse_args(), dict[str, Any]()
    for name in options.only:
        seeds = range(options.first, options.first + _DRAWS[kinds[name]])
        problems = {seed: kinds[name](options.data, seed) for seed in seeds}
        vectors = peers.encoded(problems[options.first].rest, options.out / "vectors")
        others = peers.Peers(vectors)
        result[name] = [_run(one, vectors, others, seed) for seed, one in problems.items()]
        print(_table({name: result[name]}), flush=True)
    write_json(options.out / "result.json", result | {"machine": measuring.machine()})


if __name__ == "__main__":
    main()

"""Verdicts from labels alone, against those of true edits, for models of real tables.

The columns are hidden in an embedding, so that none can be edited. With `--without`, one swap or
rule is taken out, to see whether it earns its place.
"""

import argparse
import collections
import functools
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import pij
from benchmarks import measuring
from benchmarks.interventions import ablations, others, trained
from benchmarks.interventions.trained import ASIDE, USUAL, Trained
from experiments.store import Store, write_json

_ROWS, _WIDTH, _NOISE = 3000, 16, 0.01
_OTHERS = "others"  # The part with pictures and texts.
# How the input holds the columns, and what is wrong with the labels.
FORMS = {
    USUAL: ("rotated", "rotated", "mislabelled", "rotated", "signed by a hidden column"),
    ASIDE: ("bent", "rotated", "partly labelled", "scaled by a hidden column", "blurred labels"),
}


class _Embedding:
    """From standardised columns and a hidden one to the input, and back."""

    def __init__(self, form: str, count: int, rng: np.random.Generator) -> None:
        self._form, self._rng = form, rng
        self._axes = np.linalg.qr(rng.normal(size=(_WIDTH, count + 1))).Q.T

    def _factors(self, hidden: np.ndarray) -> np.ndarray:
        factors = np.ones((len(hidden), len(self._axes) - 1))
        if self._form == "signed by a hidden column":
            factors[:, 0] = np.sign(hidden)
        if self._form == "scaled by a hidden column":
            factors[:] = np.exp(0.3 * hidden)[:, None]
        return factors

    def __call__(self, values: np.ndarray) -> np.ndarray:
        hidden = self._rng.choice([-1, 1], len(values)) + 0.1 * self._rng.normal(size=len(values))
        mixed = np.c_[values * self._factors(hidden), hidden] @ self._axes
        mixed += _NOISE * self._rng.normal(size=mixed.shape)
        return np.arcsinh(mixed) if self._form == "bent" else mixed

    def columns(self, x: np.ndarray) -> np.ndarray:
        found = (np.sinh(x) if self._form == "bent" else x) @ self._axes.T
        return found[:, :-1] / self._factors(found[:, -1])


def _truth(
    logit: Callable[[pd.DataFrame], np.ndarray], x: pd.DataFrame, name: str, kind: str
) -> Any:
    """The flips; and whether the effect is under each limit of "unused", between any two values."""
    own, rng = logit(x), np.random.default_rng(0)
    values = np.unique(x[name])
    if kind == "continuous":
        values = np.unique(np.quantile(x[name], [0.05, 0.25, 0.5, 0.75, 0.95], method="nearest"))
    under = [logit(x.assign(**{name: value})) for value in values]
    if kind == "continuous":
        drawn = (logit(x.assign(**{name: rng.permutation(x[name])})) for _ in range(4))
        flips = np.mean([(other > 0) != (own > 0) for other in drawn])
    else:
        flips = np.sum([(other > 0) != (own > 0) for other in under]) / len(x) / (len(values) - 1)
    return float(flips), _is_small(own, under)


def _is_small(own: np.ndarray, under: list[np.ndarray]) -> bool:
    small = True
    for a, b in itertools.combinations(under, 2):
        rates = np.array([np.mean(a > 0), np.mean(b > 0)])
        small &= np.mean((a > 0) != (b > 0)) < 0.05 and abs(np.mean(a - b)) < 0.1 * own.std()
        small &= np.ptp(rates) <= 0.1 * min(*rates, *(1 - rates))
    return bool(small)


def _case(folder: Path, part: str, seed: int) -> list[dict[str, Any]]:
    if part == _OTHERS:
        return _other(seed)
    model, rng = Trained.draw(folder, part, seed), np.random.default_rng(seed)
    form = FORMS[part][seed % len(FORMS[part])]
    x = model.population.sample(frac=1, random_state=rng)[:_ROWS].reset_index(drop=True)
    mean, deviation, kinds = x.mean().to_numpy(), x.std().to_numpy(), model.kinds
    embed = _Embedding(form, x.shape[1], rng)
    inputs, labels = embed((x.to_numpy() - mean) / deviation), x.copy()
    for name in model.read if form == "mislabelled" else ():
        labels[name] = np.where(rng.random(len(x)) < 0.05, rng.permutation(x[name]), x[name])
    if form == "partly labelled":
        labels = labels.mask(rng.random(x.shape) < 0.2)
    for name in (n for n in model.read if form == "blurred labels" and kinds[n] == "continuous"):
        labels[name] += 0.3 * x[name].std() * rng.normal(size=len(x))

    def network(batch: np.ndarray) -> np.ndarray:
        return model(pd.DataFrame(embed.columns(batch) * deviation + mean, columns=x.columns))

    effects = pij.intervene(network, inputs, labels, kinds=kinds, outputs="logits")
    assert {*effects.evidence.values()} == {"labels"}
    seen, found = pd.DataFrame(embed.columns(inputs) * deviation + mean, columns=x.columns), []
    for name in x:
        truth = _truth(model, seen.assign(**{name: x[name]}), name, kinds[name])
        found.append({"about": model.about, "form": form} | _scored(effects, name, *truth))
    return found


def _other(seed: int) -> list[dict[str, Any]]:
    problem, found = others.draw(seed), []
    concepts = {"cause": problem.cause, "cue": problem.cue}
    effects = pij.intervene(
        problem.model,
        problem.inputs(*concepts.values()),
        concepts,
        rows=600,
        layers=[problem.layer],
    )
    for name in problem.edited:
        own, new = problem.truth(name)
        under = [np.where(concepts[name] == value, own, new) for value in (0, 1)]
        truth = float(np.mean((own > 0) != (new > 0))), _is_small(own, under)
        there = effects.layers[problem.layer].flips[name]
        missed = {"layer missed": truth[0] < there.low or truth[0] > there.high}
        found.append({"form": problem.form} | _scored(effects, name, *truth) | missed)
    return found


def _scored(effects: pij.Effects, name: str, flips: float, small: bool) -> dict[str, Any]:
    """An effect that is small and flips over 1% may be called either "used" or "unused"."""
    one, check, verdict = effects.flips[name], effects.checks.get(name), effects.verdicts[name]
    return {
        "name": name,
        "verdict": verdict,
        "wrong": small and flips <= 0.01
        if verdict == "used"
        else verdict == "unused" and not small,
        "truth": flips,
        "flips": np.nan_to_num(one, nan=-1).tolist(),
        "covers": not (flips < one.low or flips > one.high),
        "swap": check and check.swap,
        "failure": check and check.failure,
    }


def summary(found: list[dict[str, Any]]) -> str:
    counts = collections.Counter(one["verdict"] for one in found)
    given, wrong = counts["used"] + counts["unused"], sum(one["wrong"] for one in found)
    return (
        f"{len(found)} | {counts['used']}, {counts['unused']} "
        f"| {wrong} ({wrong / max(given, 1):.1%}) "
        f"| {counts['cannot tell'] / len(found):.0%} | {np.mean([o['covers'] for o in found]):.0%} "
        f"| {sum(one.get('layer missed', 0) for one in found)}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="has tables/ and titanic/")
    parser.add_argument(
        "--out", type=Path, required=True, help="folder to write to and resume from"
    )
    parser.add_argument("--part", choices=[*trained.TABLES, _OTHERS], default=USUAL)
    parser.add_argument("--first", type=int, default=1000, help="the seed of the first model")
    parser.add_argument("--models", type=int, default=200)
    parser.add_argument("--without", choices=ablations.RULES)
    options = parser.parse_args()
    store, found = Store(options.out, {"part": options.part, "without": options.without}), []
    with ablations.without(options.without):
        for seed in range(options.first, options.first + options.models):
            found += store.result(
                str(seed), functools.partial(_case, options.data, options.part, seed)
            )
    print(
        "| form | concepts | used, unused | wrong | cannot tell | flips covered | layers missed |"
    )
    forms = {one["form"]: [o for o in found if o["form"] == one["form"]] for one in found}
    result = {form: summary(own) for form, own in (forms | {"all": found}).items()}
    print(*(f"| {form} | {line} |" for form, line in result.items()), sep="\n")
    write_json(options.out / "result.json", result | {"machine": measuring.machine()})


if __name__ == "__main__":
    main()

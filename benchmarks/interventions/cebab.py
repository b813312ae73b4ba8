"""How well reviews as written foresee what people's edits of them do to DistilBERT.

The data is CEBaB 1.1 (Abraham and others, 2022; CC BY 4.0). Every method is fitted to
observed.csv alone. pij was developed on the edits of the originals with an even number.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression, Ridge

import pij
from benchmarks import measuring
from benchmarks.interventions import distilbert
from experiments.store import write_json

ASPECTS = ["food", "service", "ambiance", "noise"]
_VALUES = ["Negative", "Positive", "unknown"]
_LIKE_ROWS = 20  # The least that a quantile is taken among.


def _codes(frame: pd.DataFrame) -> np.ndarray:
    """-1 is a missing label."""
    return np.stack([pd.Index(_VALUES).get_indexer(frame[name]) for name in ASPECTS], axis=1)


def _baselines(
    pipeline: Any, observed: pd.DataFrame, states: torch.Tensor, old: np.ndarray, new: np.ndarray
) -> dict[str, np.ndarray]:
    """P(positive) after each edit, from the last [CLS] before it and the labels."""
    from concept_erasure import LeaceEraser

    seen, outputs = distilbert.last_states(pipeline, observed.text.tolist())
    labels, before = _codes(observed), distilbert.positive(pipeline, states)
    rng, aspect = np.random.default_rng(0), (old != new).argmax(axis=1)

    def flat(codes: np.ndarray) -> np.ndarray:
        return np.eye(4)[codes].reshape(len(codes), -1)

    def like(codes: np.ndarray, place: int, least: int) -> np.ndarray:
        """A missing label is halfway to every value."""
        apart = np.where((labels < 0) ^ (codes < 0), 0.5, labels != codes)
        distance = apart.sum(axis=1) + 10 * apart[:, place]
        return outputs[distance <= np.sort(distance)[least - 1]]

    def shifted(step: np.ndarray) -> np.ndarray:
        return distilbert.positive(pipeline, states + torch.tensor(step, dtype=torch.float32))

    learner = LogisticRegression().fit(flat(labels), outputs > 0.5)
    learned = learner.predict_proba(flat(new))[:, 1] - learner.predict_proba(flat(old))[:, 1]
    means = np.array([[seen[labels[:, a] == v].mean(0) for v in range(3)] for a in range(4)])
    rows, erased = np.arange(len(old)), before.copy()
    for place in range(4):
        known = labels[:, place] >= 0
        eraser = LeaceEraser.fit(seen[known], torch.eye(3)[labels[known, place]])
        erased[aspect == place] = distilbert.positive(pipeline, eraser(states[aspect == place]))
    each = list(zip(old, new, aspect, before, strict=True))
    ranks = [np.mean(like(was, a, _LIKE_ROWS) < p) for was, _, a, p in each]
    return {
        "no change": before,
        "S-learner": np.clip(before + learned, 0, 1),
        "a like review": np.array([rng.choice(like(now, a, 1)) for _, now, a, _ in each]),
        "regression's shift": shifted(
            (flat(new) - flat(old)) @ Ridge().fit(flat(labels), seen).coef_.T
        ),
        "difference of means": shifted(
            means[aspect, new[rows, aspect]] - means[aspect, old[rows, aspect]]
        ),
        "LEACE": erased,
        "same quantile": np.array(
            [np.quantile(like(e[1], e[2], _LIKE_ROWS), q) for e, q in zip(each, ranks, strict=True)]
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="has the CSV files in DIR/cebab")
    parser.add_argument("--out", type=Path, required=True, help="folder for result.json")
    options = parser.parse_args()
    observed, edited, pairs = (
        pd.read_csv(options.data / "cebab" / f"{name}.csv", dtype=str)
        for name in ("observed", "edited", "pairs")
    )
    pipeline, ids = distilbert.load(), pd.Index(edited.id)
    base, edit = ids.get_indexer(pairs.base_id), ids.get_indexer(pairs.counterfactual_id)
    with measuring.cost() as cost:
        effects = pij.intervene(pipeline, observed.text, observed[ASPECTS], layers="all")
    print(effects, cost, sep="\n", flush=True)
    states, outputs = distilbert.last_states(pipeline, edited.text.tolist())
    old = _codes(edited)[base]
    new = np.where(pairs.aspect.to_numpy()[:, None] == ASPECTS, _codes(edited)[edit], old)
    found = {"truth": outputs[edit]} | _baselines(pipeline, observed, states[base], old, new)
    rising = ((pairs["from"] == "Negative") & (pairs.to == "Positive")).to_numpy()
    for layer in [None, *effects.layers]:
        found[layer or "pij"] = guesses = np.full(len(pairs), np.nan)
        for name in ASPECTS:
            rows = np.flatnonzero((pairs.aspect == name) & (rising | (layer is None)))
            some, values = edited.iloc[base[rows]], pairs.to.iloc[rows].to_numpy()
            guesses[rows] = effects.predict(some.text, some, name, values, layer=layer)[:, 1]
    originals, scored = edited.original_id.astype(int).to_numpy()[base], {}
    for part, kept in {"unseen half": originals % 2 == 1, "all": originals >= 0}.items():
        print(f"\n{part}: {kept.sum():,} edits. Error, and mean effect of negative to positive")
        for method, guesses in found.items():
            error = np.abs(guesses - found["truth"])[kept].mean()
            moves = guesses - outputs[base]
            means = [moves[kept & rising & (pairs.aspect == name)].mean() for name in ASPECTS]
            scored[f"{part}: {method}"] = np.nan_to_num([error, *means], nan=-1).tolist()
            print(f"{method:32} {error:.3f}  {np.round(means, 3)}")
        _compare(found, kept, originals)
    result = {"effects": effects.to_dict(), "scores (-1 is none)": scored, "cost": cost}
    write_json(options.out / "result.json", result | {"machine": measuring.machine()})


def _compare(found: dict[str, np.ndarray], kept: np.ndarray, originals: np.ndarray) -> None:
    """pij's error against the best baseline's, with the originals resampled."""
    errors = pd.DataFrame({k: np.abs(v - found["truth"]) for k, v in found.items()})[kept]
    best = errors.drop(columns=["truth", "pij"]).dropna(axis=1).mean().idxmin()
    sums = errors[["pij", best]].groupby(originals[kept]).sum().to_numpy()
    drawn = sums[np.random.default_rng(0).integers(len(sums), size=(2000, len(sums)))].sum(axis=1)
    low, high = np.quantile(1 - drawn[:, 0] / drawn[:, 1], [0.025, 0.975])
    print(f"{1 - sums[:, 0].sum() / sums[:, 1].sum():.1%} below '{best}' [{low:.1%}, {high:.1%}]")


if __name__ == "__main__":
    main()

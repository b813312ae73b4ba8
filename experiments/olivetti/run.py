"""One seed of the experiment: a black box, its concepts and their decoders."""

from typing import Any

import numpy as np
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import MultinomialNB

from experiments.olivetti import concepts
from pij import infoexplain

CLUSTERS = (2, 4, 8, 16, 32, 64, 128)
DECODERS = {"tree": "tree", "votes": MultinomialNB(alpha=0.3)}


def held_out(subject: np.ndarray, seed: int) -> np.ndarray:
    """A mask of 30% of each subject's faces."""
    rows = np.arange(len(subject))
    return np.isin(
        rows, train_test_split(rows, test_size=0.3, stratify=subject, random_state=seed)[1]
    )


def one_seed(
    images: np.ndarray, subject: np.ndarray, embeddings: np.ndarray, seed: int
) -> dict[str, Any]:
    test = held_out(subject, seed)
    # With seven faces a person, deeper trees or more features at a split overfit.
    black_box = GradientBoostingClassifier(
        max_depth=2, max_features=min(4, embeddings.shape[1]), min_samples_leaf=5, random_state=seed
    )
    decisions = black_box.fit(embeddings[~test], subject[~test]).predict(embeddings)
    ranking = _rank(images, decisions, test, seed)
    # The best is chosen within the training faces.
    rehearsal = _rank(images[~test], decisions[~test], held_out(subject[~test], seed), seed)
    _, name, decoder = max(
        (score, name, decoder)
        for name, by_decoder in rehearsal.consistency.items()
        for decoder, score in by_decoder.items()
    )
    return {
        "accuracy": float(np.mean(decisions[test] == subject[test])),
        "ranking": ranking.to_dict(),
        "chosen": {"concepts": name, "decoder": decoder},
    }


def _rank(
    images: np.ndarray, decisions: np.ndarray, test: np.ndarray, seed: int
) -> infoexplain.Ranking:
    explanations = {}
    for name, scheme in concepts.SCHEMES.items():
        described = concepts.describe(scheme, images, ~test)
        for count in CLUSTERS:
            explanations[f"{name} {count}"] = concepts.cluster(described, ~test, count, seed)
    kinds = {region: "categorical" for named in explanations.values() for region in named}
    return infoexplain.compare(
        explanations,
        decisions,
        decoders=DECODERS,
        seeds=[seed],
        test=test,
        controls=False,
        kinds=kinds,
    )

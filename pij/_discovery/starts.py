"""Codes to start the bottleneck from, most of which owe nothing to the targets."""

import itertools

import numpy as np
from scipy.special import expit

from pij._base.sampling import blocks
from pij._discovery import bottleneck
from pij._discovery.features import COORDINATE, REGION, Condition, Features
from pij._discovery.training import Code
from pij._stats import pca

_COMPONENTS = (8, 16, 32, 64)  # Independent components are sought among so many principal ones.
_STRATA = 3


def standard(x: np.ndarray) -> np.ndarray:
    return (x - x.mean(axis=0)) / (x.std(axis=0) + 1e-12)


def tails(scores: np.ndarray, edge: float = 1.3) -> list[Code]:
    """Each column's upper cluster if it has a gap, and else its rows beyond `edge` deviations."""
    scores, share = standard(scores).T, np.full((len(scores), 1), 1 / len(scores), "f")
    upper = scores > 1
    for _ in range(8):
        slope, offset, _, has_gap = bottleneck.discriminant(scores, upper.astype("f"), share)
        upper = scores * slope + offset > 0
    chances = expit(np.where(has_gap, scores * slope + offset, 4 * (scores - edge))).astype("f")
    return [Code(p, p, gap) for p, (gap,) in zip(chances, has_gap, strict=True)]


def gaps(features: Features) -> list[Code]:
    """The regions and coordinates that have a gap, each cut there. Of equal ones, the first."""
    x, found = features.values, dict[bytes, Code]()
    terms = [term for term in features.terms if term.kind in (REGION, COORDINATE)]
    for block in blocks(x.T[: len(terms)]):
        codes = tails(x[:, [term.place for term in terms[block]]])
        for term in itertools.compress(terms[block], (code.has_gap for code in codes)):
            cut = Code.of(Condition.best(term, x, standard(x[:, [term.place]]))[1], x)
            found.setdefault(cut.p.tobytes(), cut)
    return [*found.values()]


def _unmixing(x: np.ndarray, one_sided: bool) -> np.ndarray:
    """By FastICA (Hyvärinen 1999), with log cosh or with a contrast that seeks one long tail."""
    x = x - x.mean(axis=0)
    whitener = pca.whitener(x, x.shape[1])
    white, turn = x @ whitener, np.random.default_rng(0).normal(size=(x.shape[1],) * 2)
    for _ in range(60):
        left, _, right = np.linalg.svd(turn)
        unmixing = (left @ right).astype("f")
        bent = np.maximum(white @ unmixing - 0.5, 0) if one_sided else np.tanh(white @ unmixing)
        turn = white.T @ bent - unmixing * np.sum(bent > 0 if one_sided else 1 - bent**2, axis=0)
    return whitener @ unmixing


def independent(x: np.ndarray, every: np.ndarray, named: np.ndarray) -> list[Code]:
    """Independent components of the searched rows x. Those that have a gap come first.

    Args:
        every: The principal components of all the rows, which show more of their shape.
        named: The atoms of the named concepts. A factor that goes with one is independent of it
            only within one of its values.
    """

    def codes(fitted: np.ndarray, size: int, one_sided: bool) -> list[Code]:
        return tails(x[:, :size] @ _unmixing(fitted[:, :size], one_sided))

    sizes = sorted({min(size, x.shape[1]) for size in _COMPONENTS})
    rare = [code for size in sizes for code in codes(every, size, True)]
    even = [code for size in sizes[:2] for code in codes(every, size, False)]
    flags = (atom > 0 for atom in named if {*np.unique(atom)} == {0, 1})
    for flag in sorted(flags, key=lambda flag: -flag.std())[:_STRATA]:
        even += codes(x[flag == (flag.mean() > 0.5)], _COMPONENTS[1], True)
    return [c for c in (*even, *rare) if c.has_gap] + [c for c in rare if not c.has_gap]


def halves(code: Code, x: np.ndarray, pool: list[Code]) -> list[tuple[Code, Code]]:
    """Ways to split a code's rows: along their main axis, or by a component that lies in them."""
    weights, x = code.posterior / code.posterior.sum(), x[:, : _COMPONENTS[-1]]
    x = x - weights @ x
    axis = np.linalg.eigh(x.T * weights @ x)[1][:, -1]
    parts = np.array([one.p for one in pool])
    share, within = parts @ weights, parts @ code.posterior / parts.sum(axis=1)
    sides = [np.float32(x @ axis > 0), *parts[np.argsort(-within * share * (1 - share) ** 2)[:3]]]
    return [
        (Code(code.p * s, code.posterior * s), Code(code.p * (1 - s), code.posterior * (1 - s)))
        for s in sides
    ]

"""Probes that estimate the mutual information between partitions.

A probe q gives the variational bound I(A; B) ≥ H(A) + E ln q(A | B) (Barber and Agakov 2003), on
the test rows. So it can find dependence, and cannot prove that there is none. For a continuous
partition both terms assume a Gaussian, so the figure is an estimate and not a bound.
"""

from collections.abc import Collection
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from pij import networks
from pij._base.sampling import spread_over
from pij._base.seeds import stream_for
from pij._base.types import ELSE, AnyArray, Tree
from pij._engine import devices, runs
from pij._engine.train_loop import Run, Schedule, train
from pij._inputs import targets
from pij._inputs.examples import Rows
from pij._inputs.holdout import TEST, TRAIN, VALIDATION
from pij._inputs.view import join
from pij._partitions import code_samples, knowledge
from pij._partitions.knowledge import Knowledge
from pij._stats import pca
from pij._stats.uncertainty import Mean, estimate

_MAX_CATEGORIES = 256
_MAX_COMPONENTS = 64
_MAX_SCORED = 20_000
_FEW_PARTITIONS = 5  # With more, the probes would take longer than the reading.
_QUICK = Schedule(4000, 256, learning_rate=5e-3, weight_decay=0.2, patience=500, min_progress=2e-3)
_BRIEF = Schedule(600, 256, learning_rate=1e-2, weight_decay=0.2, patience=300, min_progress=2e-3)
THOROUGH = Schedule(6000, 256, learning_rate=5e-3, weight_decay=0.2, patience=3000)


class Dependence(NamedTuple):
    """The information that other partitions hold about each named one, in nats for each seed.

    Attributes:
        overlap: Found in the other named partitions together. Empty if there is only one.
        leak: Found in "else". Empty without it.
        settled: Whether every probe had stopped improving when its steps ran out.
    """

    overlap: dict[str, Mean]
    leak: dict[str, Mean]
    settled: bool = True


class _ProbeSpec(NamedTuple):
    source: Tree
    shown: Tree
    sought: Tree


class _Probing(struct.PyTreeNode):
    """One network for every probe. A run's `_ProbeSpec` picks its inputs and its target."""

    widths: tuple[int, ...] = struct.field(pytree_node=False)
    named: int = struct.field(pytree_node=False)
    codes: tuple[AnyArray, ...]
    validation: Tree

    @property
    def _model(self) -> networks.MLP:
        return networks.MLP((128, 128), sum(self.widths[: self.named]))

    def _batch(self, spec: _ProbeSpec, draw: Array | int, rows: Array) -> tuple[Array, list[Array]]:
        codes = [code_samples.pick(code, spec.source, draw, rows) for code in self.codes]
        shown = spec.shown[np.repeat(np.arange(len(codes)), self.widths)]
        return join(self.widths, codes, slice(None)) * shown[None], codes[: self.named]

    def _apply(
        self, params: Tree, spec: _ProbeSpec, draw: Array | int, rows: Array
    ) -> list[tuple[Array, Array]]:
        inputs, truths = self._batch(spec, draw, rows)
        outputs: Tree = self._model.apply({"params": params}, inputs)
        parts = jnp.split(outputs, np.cumsum(self.widths)[: self.named - 1], axis=-1)
        return list(zip(parts, truths, strict=True))

    def _loss(self, params: Tree, spec: _ProbeSpec, draw: Array | int, rows: Array) -> Array:
        losses = [
            targets.loss(outputs, y).mean() * (y.shape[1] if y.ndim == 2 else 1)
            for outputs, y in self._apply(params, spec, draw, rows)
        ]
        return jnp.stack(losses)[spec.sought]

    def initial(self, run: Run) -> Tree:
        key = runs.key(run.seed, stream_for("probe"))
        return networks.initialise(self._model, key, jnp.zeros((1, sum(self.widths))))

    def loss(
        self, params: Tree, run: Run, key: Array, rows: Array, progress: Array
    ) -> tuple[Array, Array]:
        draw = jax.random.key_data(key)[0]
        return self._loss(params, run.frozen, draw, rows), jnp.zeros(())

    def validate(self, params: Tree, run: Run) -> Array:
        return self._loss(params, run.frozen, 0, self.validation)

    def misses(self, run: tuple[Tree, _ProbeSpec], rows: Array) -> Array:
        """The errors on the target code: each row's log-loss in column 0, or its residuals."""
        misses = [
            y - outputs if y.ndim == 2 else targets.loss(outputs, y)[:, None]
            for outputs, y in self._apply(*run, 0, rows)
        ]
        width = max(miss.shape[1] for miss in misses)
        padded = [jnp.pad(miss, ((0, 0), (0, width - miss.shape[1]))) for miss in misses]
        return jnp.stack(padded)[run[1].sought]


def quick_schedule(known: Knowledge) -> Schedule:
    """The training schedule of the probes that come with a reading."""
    return _QUICK if len(knowledge.named(known)) <= _FEW_PARTITIONS else _BRIEF


def dependence(
    known: Knowledge,
    codes: dict[str, np.ndarray],
    rows: Rows,
    schedule: Schedule,
    steering: Collection[str] = (),
) -> Dependence:
    """Probes for every named partition, given standardised codes and each example's role.

    With `steering`, only those partitions' leaks are probed, and on the validation rows.
    """
    names = [name for name in known.names if name != ELSE]
    order = [*names, ELSE] if ELSE in known.names else names
    is_else = np.array([name == ELSE for name in order])
    wanted = {}
    for sought, name in enumerate(names):
        if len(names) > 1 and not steering:
            wanted["overlap", name] = ~is_else & (np.arange(len(is_else)) != sought), sought
        if is_else.any() and name in (steering or names):
            wanted["leak", name] = is_else, sought
    found = Dependence({}, {})
    if not wanted:
        return found

    training = rows.of(TRAIN)
    tested = spread_over(rows.of(VALIDATION if steering else TEST), _MAX_SCORED)
    reduced = [_reduce(codes[name], training) for name in order]
    widths = [
        code.shape[3] if code.ndim == 4 else min(known.partitions[n].space.width, _MAX_CATEGORIES)
        for n, code in zip(order, reduced, strict=True)
    ]
    validation = spread_over(rows.of(VALIDATION), 4096)
    probing = devices.replicate(_Probing(tuple(widths), len(names), tuple(reduced), validation))
    # Partitions that are all given are the same for every seed, and one probe serves.
    seeds = known.seeds if jax.tree.leaves(known) else (0,)
    specs = [
        Run(np.int32(seed), 0.0, _ProbeSpec(source, shown.astype(np.float32), sought))
        for shown, sought in wanted.values()
        for source, seed in enumerate(seeds)
    ]
    run = runs.stack(specs)
    initial = runs.map_runs(_Probing.initial, probing, run)
    params, _, settled = train(probing, initial, run, training, schedule, "probe")
    misses = runs.map_rows(_Probing.misses, probing, (params, run.frozen), tested)
    probed = zip(run.frozen.source, run.frozen.sought, strict=True)
    truths = [code_samples.pick(reduced[i], source, 0, slice(None)) for source, i in probed]
    gains = np.stack([_gains(*pair, tested) for pair in zip(truths, misses, strict=True)])
    for (kind, name), gain in zip(wanted, np.split(gains, len(wanted)), strict=True):
        gain = np.broadcast_to(gain, (len(known.seeds), len(tested)))
        mean, error, _ = estimate(gain, rows.groups[tested])
        getattr(found, kind)[name] = Mean(np.maximum(mean, 0.0), error)
    return found._replace(settled=bool(settled.all()))


def _reduce(code: np.ndarray, training: np.ndarray) -> np.ndarray:
    """A code of bounded width: its commonest categories, or its whitened leading components."""

    def commonest(draws: np.ndarray) -> np.ndarray:
        rank = np.argsort(np.argsort(-np.bincount(draws.ravel()), kind="stable"))
        return np.minimum(rank, _MAX_CATEGORIES - 1).astype(np.int32)[draws]

    def whitened(draws: np.ndarray) -> np.ndarray:
        sample = draws[0, pca.rows_to_fit(training, draws.shape[-1])]
        mean = sample.mean(axis=0)
        transform = pca.whitener(sample - mean, _MAX_COMPONENTS)
        return draws @ transform - mean @ transform

    return np.stack([commonest(draws) if code.ndim == 3 else whitened(draws) for draws in code])


def _gains(code: np.ndarray, misses: np.ndarray, tested: np.ndarray) -> np.ndarray:
    """Each test example's ln q(code | probe's inputs) - ln p(code)."""
    if code.ndim == 1:
        return -np.log(np.bincount(code)[code[tested]] / len(code)) - misses[:, 0]
    return _gaussian_log_loss(code[tested]) - _gaussian_log_loss(misses[:, : code.shape[1]])


def _gaussian_log_loss(values: np.ndarray) -> np.ndarray:
    """Minus the log-density of each row under a fitted Gaussian, up to a constant."""
    centred = values - values.mean(axis=0, dtype=np.float64)
    covariance = centred.T @ centred / len(centred) + 1e-3 * np.eye(centred.shape[1])
    distance = np.sum(centred * np.linalg.solve(covariance, centred.T).T, axis=1)
    return (distance - distance.mean() + np.linalg.slogdet(covariance).logabsdet) / 2

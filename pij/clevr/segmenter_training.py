"""Trains the segmenter on windows of scenes. Their masks come from their scene graphs."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jax import Array

from pij import networks
from pij._base.checks import check_steps
from pij._base.seeds import as_seeds
from pij._base.types import Tree
from pij._engine import devices, runs
from pij._engine.train_loop import Run, Schedule, train
from pij.clevr import scenes, segmenter
from pij.clevr.renderer import masks
from pij.clevr.scenes import HEIGHT, MAX_OBJECTS, WIDTH, Scene
from pij.clevr.segmenter import STRIDE, Voter

MAX_SCENES = 10_000  # Each takes 0.6 MB.
_WINDOW = 160
_BATCH = 6
_VALIDATION_SCENES = 4
_REAL_SHARE = 0.35
_USUAL_PIXELS = 2000.0
_MOST_REPEATS = 8

Pairs = Iterable[tuple[Scene, np.ndarray]]


class _Windows(struct.PyTreeNode):
    """The training objective. Each row is one object, in a window that is jittered about it.

    Attributes:
        centres: For each scene and label, the object's x and y.
        weights: For each scene and label, what one of its pixels counts for.
        objects: For each row, its scene and label.
    """

    images: Any
    labels: Any
    centres: Any
    weights: Any
    objects: Any
    validation: Any

    def initial(self, run: Run) -> Tree:
        return networks.initialise(Voter(), runs.key(run.seed, 0), jnp.zeros((1, 32, 32, 3)))

    def _window(self, key: Array, row: Array) -> tuple[Array, ...]:
        """One object's window, augmented by a shift, a mirroring and a change of colours."""
        scene, label = self.objects[row]
        draws = jax.random.uniform(key, (10,), minval=-1.0)
        corner = self.centres[scene, label] - _WINDOW / 2 + 60 * draws[:2]
        corner = jnp.clip(corner, 0, np.array([WIDTH, HEIGHT]) - _WINDOW).astype(jnp.int32)
        start, size = (scene, corner[1], corner[0]), (1, _WINDOW, _WINDOW)
        image = jax.lax.dynamic_slice(self.images, (*start, 0), (*size, 3))[0]
        labels = jax.lax.dynamic_slice(self.labels, start, size)[0]
        centres = self.centres[scene] - corner[None]
        mirrored = centres.at[:, 0].set(_WINDOW - centres[:, 0])
        image = jnp.where(draws[2] > 0, image[:, ::-1], image)
        labels = jnp.where(draws[2] > 0, labels[:, ::-1], labels)
        order = jnp.where(draws[3] > 0.4, jnp.argsort(draws[4:7]), jnp.arange(3))
        gains = 1 + 0.08 * draws[7] + 0.02 * draws[4:7]
        image = image.astype(jnp.float32) @ (jax.nn.one_hot(order, 3) * gains[None])
        return image, labels, jnp.where(draws[2] > 0, mirrored, centres), self.weights[scene]

    def loss(
        self, params: Tree, run: Run, key: Array, rows: Array, progress: Array
    ) -> tuple[Array, Array]:
        windows = jax.vmap(self._window)(jax.random.split(key, len(rows)), rows)
        return _error(params, *windows), jnp.zeros(())

    def validate(self, params: Tree, run: Run) -> Array:
        whole = self.images, self.labels, self.centres, self.weights
        return _error(params, *runs.take(whole, self.validation))


def _error(params: Tree, images: Array, labels: Array, centres: Array, weights: Array) -> Array:
    """The log-loss of the covered pixels, and that of the votes under a Laplace distribution."""
    votes = segmenter.vote(params, images)
    counted = jnp.maximum(jax.vmap(runs.take)(weights, labels.astype(jnp.int32)), 1)
    covered = jnp.mean(counted * optax.sigmoid_binary_cross_entropy(votes.covered, labels > 0))
    owner = labels[:, ::STRIDE, ::STRIDE].astype(jnp.int32)
    places = (np.indices(owner.shape[1:])[::-1].transpose(1, 2, 0) + 0.5) * STRIDE
    centre, weight = jax.vmap(runs.take)((centres, weights), owner)
    miss = jnp.sqrt(jnp.sum((places[None] + votes.offsets - centre) ** 2, axis=-1) + 0.25)
    log_loss = miss * jnp.exp(-votes.log_spread) + votes.log_spread
    return 8 * covered + jnp.sum(weight * log_loss) / jnp.maximum(weight.sum(), 1)


def train_segmenter(
    path: str | os.PathLike[str],
    rendered: Pairs,
    real: Pairs = (),
    *,
    steps: int = 8000,
    seed: int = 0,
) -> None:
    """Trains weights for `segment`, and writes them to a file.

    Args:
        path: The file to write, which is replaced.
        rendered: Pairs of a scene and its image. The first four choose among the weights.
        real: More pairs. However few they are, they make about a third of each batch.
        steps: Training steps.
        seed: The seed of the initial weights and the batches.

    Example:
        Two steps only show the calls. Usable weights take thousands of scenes and of steps.

        >>> pij.clevr.train_segmenter("weights.npz", pij.clevr.rendered(5), steps=2)
        >>> pij.clevr.segment(pij.clevr.render(pij.clevr.sample_scene(9)), "weights.npz").shape
        (320, 480)
    """
    check_steps(steps)
    run = Run(np.array(as_seeds([seed]), np.int32), np.zeros(1))
    if not Path(path).parent.is_dir():
        raise FileNotFoundError(f"There is no folder {Path(path).parent} to write the weights in.")
    made = _examples(rendered)
    if len(made) <= _VALIDATION_SCENES:
        raise ValueError(f"Give more than {_VALIDATION_SCENES} rendered scenes, not {len(made)}.")
    first_real = len(made)
    images, labels, centres, weights = runs.stack(made + _examples(real))
    del made
    objects = np.argwhere(weights > 0).astype(np.int32)
    rows = np.flatnonzero(objects[:, 0] >= _VALIDATION_SCENES)
    # The objects that get missed are those of which little shows, and they are rare.
    times = np.clip(weights[weights > 0][rows] ** 2 / 3, 1, _MOST_REPEATS)
    rows = np.repeat(rows, times.astype(int))
    plenty, few = np.split(rows, [np.searchsorted(objects[rows, 0], first_real)])
    if len(few):
        few = np.resize(few, max(len(few), int(len(plenty) * _REAL_SHARE / (1 - _REAL_SHARE))))
    windows = _Windows(images, labels, centres, weights, objects, np.arange(_VALIDATION_SCENES))
    windows = devices.replicate(windows)
    schedule = Schedule(steps, _BATCH, learning_rate=2e-3, weight_decay=0.02)
    initial = runs.map_runs(_Windows.initial, windows, run)
    trained = train(windows, initial, run, np.concatenate([plenty, few]), schedule, "segmenter")
    segmenter.save(runs.take(trained.params, 0), Path(path))


def _examples(pairs: Pairs) -> list[tuple[np.ndarray, ...]]:
    examples: list[tuple[np.ndarray, ...]] = []
    for scene, image in pairs:
        if len(examples) == MAX_SCENES:
            raise ValueError(f"The segmenter trains on at most {MAX_SCENES:,} scenes of each kind.")
        labels, seen = masks(scene), scenes.numbers(scene, "pixel_coords", (3,))
        centres = np.pad(seen[:, :2], ((1, MAX_OBJECTS - len(seen)), (0, 0)))
        pixels = np.bincount(labels.ravel(), minlength=MAX_OBJECTS + 1)
        # A small or mostly hidden object matters as much as any, and has few pixels to say so.
        weights = (_USUAL_PIXELS / np.maximum(pixels, 100)) ** 0.75 * (pixels > 0)
        weights[0] = 0
        arrays = labels.astype(np.uint8), centres.astype(np.float32), weights.astype(np.float32)
        examples.append((segmenter.checked(image), *arrays))
    return examples

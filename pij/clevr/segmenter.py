"""Instance masks from pixels alone, in the place of the paper's Mask R-CNN.

This is Hough voting: each pixel votes for the centre of its object, and goes to the nearest peak.
"""

import functools
import os
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jax import Array
from numpy.typing import ArrayLike
from scipy import ndimage
from scipy.spatial.distance import cdist

from pij._base.types import Tree
from pij._engine import devices, runs
from pij.clevr.scenes import HEIGHT, WIDTH

STRIDE = 2  # One vote for each block of this many pixels a side.
_WIDTHS = (24, 40, 64, 64)  # At a quarter of the image's size, and at each half of that.
_OFFSET_UNIT = 20.0
SHIPPED = Path(__file__).with_name("segmenter.npz")
_BORDER = 64  # A centre may lie this far outside the image.
_BIN = 2
_SMOOTHING, _APART = 1.0, 5  # In bins.
_LEAST_PIXELS = 80  # CLEVR shows at least 200 of each object.
_LEAST_EVIDENCE = 35.0  # Pixels, each over its error. The corner of a cube can pass for an object.
_MOST_CENTRES = 40
_MAX_SEGMENTS = 1000


class Votes(NamedTuple):
    """The network's outputs for images [batch, height, width, 3].

    Attributes:
        covered: The log-odds that a pixel shows an object, [batch, height, width].
        offsets: x and y from each block to its object's centre, [batch, height / 2, width / 2, 2].
        log_spread: The log of an offset's expected error in pixels, [batch, height / 2, width / 2].
    """

    covered: Array
    offsets: Array
    log_spread: Array


class Voter(nn.Module):
    """A small U-Net (Ronneberger et al. 2015), for uint8 images whose sides divide by 32."""

    @nn.compact
    def __call__(self, images: Array) -> Votes:
        h = (images - 115.0) / 40
        skips = []
        for level, width in enumerate(_WIDTHS):
            h = nn.relu(nn.Dense(width)(folded(h, 2 if level else 4)))
            h += _conv(h, width)
            skips.append(h)
        h += _conv(skips.pop(), _WIDTHS[-1])
        for skip in reversed(skips):
            width = skip.shape[-1]
            h = nn.relu(skip + _unfolded(nn.Dense(4 * width)(h), 2))
            h += _conv(h, width)
        h = nn.relu(nn.Dense(64)(h))
        covered, votes = _unfolded(nn.Dense(16)(h), 4), _unfolded(nn.Dense(12)(h), 2)
        return Votes(4 * covered[..., 0], _OFFSET_UNIT * votes[..., :2], 2 + votes[..., 2])


def _conv(h: Array, width: int) -> Array:
    return nn.relu(nn.Conv(width, (3, 3))(h))


def folded(h: Array, side: int) -> Array:
    """Moves each block of pixels into the channels."""
    batch, height, width, channels = h.shape
    h = h.reshape(batch, height // side, side, width // side, side * channels)
    return jnp.swapaxes(h, 2, 3).reshape(batch, height // side, width // side, -1)


def _unfolded(h: Array, side: int) -> Array:
    batch, height, width, _ = h.shape
    h = jnp.swapaxes(h.reshape(batch, height, width, side, -1), 2, 3)
    return h.reshape(batch, height * side, width * side, -1)


def segment(image: ArrayLike, weights: str | os.PathLike[str] | None = None) -> np.ndarray:
    """The objects in an image in CLEVR's style. On other images the result means nothing.

    Args:
        image: uint8 [320, 480, 3 or 4], as RGB or RGBA.
        weights: A file from `train_segmenter`, in place of the weights that pij ships.

    Returns:
        Integers [320, 480]. 0 is the background, and the objects count from 1, left to right.

    Example:
        >>> scene = pij.clevr.sample_scene(0)
        >>> print(pij.clevr.segment(pij.clevr.render(scene)).max() == len(scene["objects"]))
        True
    """
    path = SHIPPED if weights is None else Path(weights)
    votes = runs.compiled(vote)(_load(path, path.stat().st_mtime_ns), checked(image)[None])
    return instances(runs.take(jax.device_get(votes), 0))


def checked(image: ArrayLike) -> np.ndarray:
    """Checks an image's type and size, and returns it as RGB."""
    image = np.asarray(image)
    if image.dtype != np.uint8 or image.shape not in [(HEIGHT, WIDTH, 3), (HEIGHT, WIDTH, 4)]:
        raise ValueError(
            f"The image must be uint8 from 0 to 255, of shape ({HEIGHT}, {WIDTH}, 3) or with a "
            f"fourth channel, not {image.dtype} of shape {image.shape}."
        )
    return image[..., :3]


def vote(params: Tree, images: Any) -> Any:
    return Voter().apply({"params": params}, images)


def instances(votes: Votes) -> np.ndarray:
    """Labels from one image's votes: each covered pixel goes to the peak nearest to its vote."""
    labels = np.zeros(votes.covered.shape, np.int32)
    y, x = np.nonzero(np.asarray(votes.covered) > 0)
    block = y // STRIDE, x // STRIDE
    places = (np.column_stack(block[::-1]) + 0.5) * STRIDE + votes.offsets[block]
    spread = np.exp(np.asarray(votes.log_spread[block]))
    centres = _peaks(places, 1 / (4 + spread**2))
    owner, distance = _nearest(places, centres)
    while len(centres):
        near = distance < 3 * spread + _BIN
        support = np.bincount(owner[near], minlength=len(centres))
        spreads, evidence = (
            np.bincount(owner, w, len(centres)) for w in (spread * near, 1 / spread)
        )
        doubtful = _doubtful(centres, support, spreads, evidence)
        if doubtful is None:
            labels[y, x] = centres[:, 0].argsort().argsort()[owner] + 1
            break
        centres, orphans = np.delete(centres, doubtful, 0), owner == doubtful
        owner -= owner > doubtful
        owner[orphans], distance[orphans] = _nearest(places[orphans], centres)
    return labels


def _nearest(places: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The index of the centre nearest to each place [n, 2], and its distance."""
    if not len(centres):
        return np.zeros(len(places), int), np.full(len(places), np.inf)
    distances = cdist(places, centres)
    owner = distances.argmin(axis=1)
    return owner, distances[np.arange(len(places)), owner]


def _peaks(places: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The modes [peaks, 2] of a kernel density estimate of weighted votes [n, 2]."""
    shape = (np.array([WIDTH, HEIGHT]) + 2 * _BORDER) // _BIN
    bins = np.clip((places + _BORDER) // _BIN, 0, shape - 1).astype(int)
    density = np.bincount(np.ravel_multi_index(tuple(bins.T), shape), weights, shape.prod())
    density = ndimage.gaussian_filter(density.reshape(shape).astype(np.float32), _SMOOTHING)
    at = np.argwhere((density == ndimage.maximum_filter(density, _APART)) & (density > 1e-3))
    at = at[np.argsort(-density[tuple(at.T)])[:_MOST_CENTRES]]
    return (at + 0.5) * _BIN - _BORDER


def _doubtful(
    centres: np.ndarray, support: np.ndarray, spreads: np.ndarray, evidence: np.ndarray
) -> int | None:
    """The weakest centre that has too few votes, or lies within their error of a stronger one."""
    apart = np.hypot(*(centres[:, None] - centres[None]).T)
    error = spreads / np.maximum(support, 1)
    stronger = support[None] > support[:, None]
    failing = (support < _LEAST_PIXELS) | (evidence < _LEAST_EVIDENCE)
    failing |= (stronger & (apart < 3 * error[:, None])).any(axis=1)
    return int(np.where(failing, support, np.inf).argmin()) if failing.any() else None


def save(params: Tree, path: Path) -> None:
    """Writes the file whole or not at all."""
    flat: Any = traverse_util.flatten_dict(jax.tree.map(np.float16, params), sep="/")
    draft = path.with_name(f".{path.name}.part")
    with draft.open("wb") as file:
        np.savez_compressed(file, **flat)
    draft.replace(path)


@functools.lru_cache(2)
def _load(path: Path, modified: int) -> Tree:
    wanted = jax.eval_shape(Voter().init, jax.random.key(0), np.zeros((1, 32, 32, 3)))["params"]
    shapes = {k: v.shape for k, v in traverse_util.flatten_dict(wanted, sep="/").items()}
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            flat = {key: archive[key].astype(np.float32).reshape(shapes[key]) for key in shapes}
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise OSError(f"{path} is not a whole file from train_segmenter: {error}.") from None
    return devices.put(traverse_util.unflatten_dict(flat, sep="/"))


class Matches(NamedTuple):
    """The best match of each object that shows in the true masks, in the order of its label.

    Attributes:
        label: The predicted label that overlaps it best, or 0 if that overlap is not over a half.
        iou: The intersection over union of that best overlap.
        predicted: How many objects the prediction has.
    """

    label: np.ndarray
    iou: np.ndarray
    predicted: int


def match(true: ArrayLike, predicted: ArrayLike) -> Matches:
    """Compares two label maps [320, 480] whose background is 0. No mask can match two objects.

    Returns:
        `Matches`. An overlap is the intersection of two masks over their union.

    Example:
        >>> labels = pij.clevr.masks(pij.clevr.sample_scene(0))
        >>> print(pij.clevr.match(labels, labels).iou.min())
        1.0
    """
    (objects, rows), (labels, columns) = numbered("true", true), numbered("predicted", predicted)
    shape = len(objects), len(labels)
    shared = np.bincount(rows * shape[1] + columns, minlength=np.prod(shape)).reshape(shape)
    iou = shared / np.maximum(shared.sum(axis=1)[:, None] + shared.sum(axis=0) - shared, 1)
    iou[:, 0] = 0
    best = iou[1:].max(axis=1)
    return Matches(np.where(best > 0.5, labels[iou[1:].argmax(axis=1)], 0), best, len(labels) - 1)


def numbered(name: str, labels: Any) -> tuple[np.ndarray, np.ndarray]:
    """The labels in a map, with 0 first, and each pixel's place among them."""
    labels = np.asarray(labels)
    if labels.shape != (HEIGHT, WIDTH) or labels.dtype.kind not in "iu" or labels.min() < 0:
        raise ValueError(
            f"The {name} labels must be whole numbers from 0, of shape ({HEIGHT}, {WIDTH}), not "
            f"{labels.dtype} of shape {labels.shape}."
        )
    flat = labels.ravel()
    # A map has long runs of one label.
    starts = np.r_[0, np.flatnonzero(flat[1:] != flat[:-1]) + 1]
    distinct = np.union1d(flat[starts], np.zeros(1, labels.dtype))
    if len(distinct) > _MAX_SEGMENTS + 1:
        raise ValueError(
            f"There are {len(distinct):,} {name} labels; the limit is {_MAX_SEGMENTS:,}."
        )
    return distinct, np.repeat(
        np.searchsorted(distinct, flat[starts]), np.diff(np.r_[starts, len(flat)])
    )

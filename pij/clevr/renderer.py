"""Draws a scene graph in CLEVR's style, and its instance masks.

Each shape is the convex hull of some equal balls: eight at a cube's corners, two rings of them for
a cylinder, and one for a sphere. So in each direction its silhouette reaches as far as the furthest
ball does, and the masks need no ray. They then say which solid each pixel shows, so a ray meets one
solid only. The ground is shaded at a lower resolution.
"""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pij._base.seeds import as_seeds
from pij._engine import devices, runs
from pij.clevr import scenes, shading
from pij.clevr.scenes import HEIGHT, WIDTH, Camera, Scene, Solids, geometry
from pij.clevr.shading import World

_BLOCK = 2048
_GROUND_STEP = 4
_LAMP_JITTER = 1.0
_BLUR = 0.2  # Each neighbour's weight, which softens edges as Blender's pixel filter does.


def render(scene: Scene, seed: int = 0) -> np.ndarray:
    """An image of a scene, uint8 [320, 480, 3], whose objects lie where `masks` says.

    Args:
        scene: One entry of CLEVR's scenes JSON, or from `sample_scene`.
        seed: Moves the lamps.

    Returns:
        The image.

    Example:
        >>> pij.clevr.render(pij.clevr.sample_scene(0)).shape
        (320, 480, 3)
    """
    solids, camera = scenes.geometry(scene)
    world = devices.put(_world(scene, solids, camera, np.random.default_rng(as_seeds([seed]))))
    y, x = np.mgrid[:HEIGHT:_GROUND_STEP, :WIDTH:_GROUND_STEP].reshape(2, -1) + _GROUND_STEP / 2
    ground = runs.compiled(shading.ground)(world, camera.rays(x, y))

    labels = paint(solids, camera)
    pixels = np.flatnonzero(labels)
    front = np.zeros((3, labels.size), np.float32)
    for block in np.resize(pixels, (-(-len(pixels) // _BLOCK), _BLOCK)):
        rays = camera.rays(block % WIDTH + 0.5, block // WIDTH + 0.5)
        front[:, block] = runs.compiled(shading.objects)(world, rays, labels.ravel()[block] - 1)
    return np.array(runs.compiled(_develop)(ground, front, labels > 0))


def _world(scene: Scene, solids: Solids, camera: Camera, rng: np.random.Generator) -> World:
    palette = np.array(list(scenes.COLOURS.values())) / 255  # CLEVR takes these to be linear.
    colour = palette[scenes.labels(scene, "color", tuple(scenes.COLOURS))]
    metal = scenes.labels(scene, "material", scenes.MATERIALS) == scenes.MATERIALS.index("metal")
    count = np.int32(len(metal))
    padded = np.arange(scenes.MAX_OBJECTS) % count
    solids, colour, metal = runs.take((solids, colour, metal), padded)
    lamps = shading.LAMPS + rng.uniform(-_LAMP_JITTER, _LAMP_JITTER, shading.LAMPS.shape)
    return World(solids, count, colour, metal, camera.position, lamps)


def _develop(ground: Array, front: Array, covered: Array) -> Array:
    ground = ground.reshape(3, HEIGHT // _GROUND_STEP, WIDTH // _GROUND_STEP)
    ground = jax.image.resize(ground, (3, HEIGHT, WIDTH), "linear")
    image = jnp.where(covered[None], front.reshape(ground.shape), ground)
    image = jnp.pad(image, ((0, 0), (1, 1), (1, 1)), "edge")
    image = _BLUR * (image[:, :-2] + image[:, 2:]) + (1 - 2 * _BLUR) * image[:, 1:-1]
    image = _BLUR * (image[..., :-2] + image[..., 2:]) + (1 - 2 * _BLUR) * image[..., 1:-1]
    return jnp.moveaxis((255 * image + 0.5).astype(jnp.uint8), 0, -1)


def _circle(points: int) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, points, endpoint=False)
    return np.column_stack([np.cos(angles), np.sin(angles)])


_CORNERS = np.array(list(itertools.product((-1.0, 1.0), repeat=3)))
_RINGS = np.column_stack([np.tile(_circle(40), (2, 1)), np.repeat([-1.0, 1.0], 40)])
_BEARINGS = _circle(128)


def masks(scene: Scene) -> np.ndarray:
    """The object that each pixel of a scene's image shows.

    Args:
        scene: One entry of CLEVR's scenes JSON, or from `sample_scene`.

    Returns:
        Integers [320, 480], where 0 is the background and i + 1 is object i.

    Example:
        >>> scene = pij.clevr.sample_scene(0)
        >>> print(pij.clevr.masks(scene).max() == len(scene["objects"]))
        True
    """
    return paint(*geometry(scene))


def paint(solids: Solids, camera: Camera) -> np.ndarray:
    labels = np.zeros((HEIGHT, WIDTH), np.int32)
    # Of two discs on the ground that do not meet, the one with the longer tangent is behind.
    away = np.sum((solids.centre - camera.position)[:, :2] ** 2, axis=1) - solids.centre[:, 2] ** 2
    for index in np.argsort(-away):
        _fill(labels, _outline(Solids(*(field[index] for field in solids)), camera), index + 1)
    return labels


def _outline(solid: Solids, camera: Camera) -> np.ndarray:
    """The corners [n, 2] of one solid's silhouette, counter-clockwise."""
    core = solid.centre[2] - solid.rounding
    balls = _CORNERS if solid.square else _RINGS if core > 0 else np.zeros((1, 3))
    cos, sin = np.cos(solid.turn), np.sin(solid.turn)
    centres = solid.centre + core * balls @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
    # The circle in which rays touch a ball. All balls take the direction of the solid's centre.
    towards = solid.centre - camera.position
    distance = np.linalg.norm(towards)
    radius = solid.rounding / np.sqrt(1 - (solid.rounding / distance) ** 2)
    across = _BEARINGS @ Camera.at(-towards).axes[:2]
    offsets = centres - camera.position
    reach = (across @ offsets.T + radius) / (offsets @ towards)[None]
    return camera.project(centres[reach.argmax(axis=1)] + radius * across)[:, :2]


def _fill(labels: np.ndarray, corners: np.ndarray, label: int) -> None:
    """Labels the pixels whose centres lie in a convex polygon, given counter-clockwise."""
    top = corners[:, 1].argmin()
    x, y = np.concatenate([corners[top:], corners[: top + 1]]).T - 0.5
    bottom = y.argmax()
    rows, columns = _within(y, HEIGHT), _within(x, WIDTH)
    right = np.interp(rows, y[: bottom + 1], x[: bottom + 1])
    left = np.interp(rows, y[bottom:][::-1], x[bottom:][::-1])
    if len(rows) and len(columns):
        window = labels[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        window[(columns >= left[:, None]) & (columns <= right[:, None])] = label


def _within(values: np.ndarray, size: int) -> np.ndarray:
    return np.arange(max(int(np.ceil(values.min())), 0), min(int(np.floor(values.max())) + 1, size))

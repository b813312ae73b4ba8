"""Draws a scene graph in CLEVR's style.

The masks say which solid each pixel shows, so a ray meets one solid only, and the ground is shaded
at a lower resolution.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pij._base.seeds import as_seeds
from pij._engine import devices, runs
from pij.clevr import scenes, shading, silhouettes
from pij.clevr.camera import HEIGHT, WIDTH, Camera
from pij.clevr.scenes import Scene, Solids
from pij.clevr.shading import LOOK, World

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
    ground = runs.compiled(_ground)(world, camera.rays(x, y))

    labels = silhouettes.paint(solids, camera)
    pixels = np.flatnonzero(labels)
    front = np.zeros((3, labels.size), np.float32)
    for block in np.resize(pixels, (-(-len(pixels) // _BLOCK), _BLOCK)):
        rays = camera.rays(block % WIDTH + 0.5, block // WIDTH + 0.5)
        front[:, block] = runs.compiled(_objects)(world, rays, labels.ravel()[block] - 1)
    return np.array(runs.compiled(_develop)(ground, front, labels > 0))


def _world(scene: Scene, solids: Solids, camera: Camera, rng: np.random.Generator) -> World:
    palette = np.array(list(scenes.COLOURS.values())) / 255  # CLEVR takes these to be linear.
    colour = palette[scenes.labels(scene, "color", tuple(scenes.COLOURS))]
    metal = scenes.labels(scene, "material", scenes.MATERIALS) == scenes.MATERIALS.index("metal")
    count = np.int32(len(metal))
    solids, colour, metal = runs.take(
        (solids, colour, metal), np.arange(scenes.MAX_OBJECTS) % count
    )
    lamps = shading.LAMPS + rng.uniform(-_LAMP_JITTER, _LAMP_JITTER, shading.LAMPS.shape)
    return World(solids, count, colour, metal, camera.position, lamps)


def _ground(world: World, rays: Array) -> Array:
    return shading.ground(LOOK, world, rays)


def _objects(world: World, rays: Array, own: Array) -> Array:
    return shading.objects(LOOK, world, rays, own)


def _develop(ground: Array, front: Array, covered: Array) -> Array:
    ground = ground.reshape(3, HEIGHT // _GROUND_STEP, WIDTH // _GROUND_STEP)
    ground = jax.image.resize(ground, (3, HEIGHT, WIDTH), "linear")
    image = jnp.where(covered[None], front.reshape(ground.shape), ground)
    image = jnp.pad(image, ((0, 0), (1, 1), (1, 1)), "edge")
    image = _BLUR * (image[:, :-2] + image[:, 2:]) + (1 - 2 * _BLUR) * image[:, 1:-1]
    image = _BLUR * (image[..., :-2] + image[..., 2:]) + (1 - 2 * _BLUR) * image[..., 1:-1]
    return jnp.moveaxis((255 * image + 0.5).astype(jnp.uint8), 0, -1)

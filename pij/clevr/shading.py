"""Ray-traces the light that leaves the ground, rubber and metal, as sRGB from 0 to 1.

Vectors are [3, rays], so that a CPU works along the rays.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pij.clevr.scenes import Solids

LAMPS = np.array([[6.4, -2.9, 4.3], [-4.7, -4.0, 3.0], [-1.2, 2.6, 5.8]])  # Key, fill and back.
_AWAY = np.array([-0.754, 0.656, 0.0])  # From the camera, along the ground.
_NEWTON_STEPS = 5

# The constants of the light were fitted by least squares to real images, none of them held out.
# Their lamps move, which blurs that fit, so the softness and the narrow highlight are set by eye.

# The power of each lamp in red, green and blue, [lamps, 3].
_POWER = np.array([[8.43, 7.82, 6.81], [1.44, 1.54, 1.96], [3.71, 3.72, 3.62]])
# A lamp's brightness in direction d is sigmoid(aim · (d, 1)), [lamps, 4].
_AIM = np.array(
    [[-7.27, 3.76, -5.5, -7.17], [4.43, 4.44, -6.67, -6.79], [0.162, -4.53, -9.23, -6.33]]
)
_SOFTNESS = np.array([0.02, 0.025, 0.025])  # The angle over which each lamp's shadows fade.
_AMBIENT = np.array([0.101, 0.13, 0.037])  # From above, from below and from the camera's side.
_OCCLUSION = np.array([0.357, 0.0828])  # How much a neighbour overhead dims that, over what angle.
_GROUND = np.array([0.711, 0.136])  # Its colour, in the light of the lamps and of the sky.
_SHEEN = np.array([0.00485, 0.126])  # The white that rubber adds: in all, and at a glancing angle.
# What metal shows above the horizon: in all, low down, and behind the scene.
_SKY = np.array([0.0117, 0.00445, 0.125])
# Metal's gain on the ground, on a neighbour and on its own diffuse light.
_MIRROR = np.array([0.839, 0.129, 0.0373])
# The gain and the sharpness of metal's narrow and wide highlights.
_GLINTS = np.array([[100.0, 900.0], [2.2, 7.41]])


class World(NamedTuple):
    """A scene, padded to one size so that it compiles once.

    Attributes:
        count: How many solids are real.
        colour: Linear RGB, [solids, 3].
        eye: The camera's position [3].
        lamps: Their positions in this scene, [lamps, 3].
    """

    solids: Solids
    count: Any
    colour: Any
    metal: Any
    eye: Any
    lamps: Any


def _lamplight(world: World, points: Array) -> tuple[Array, Array]:
    """Directions to the lamps [3, lamps, n], and the share of their power that arrives."""
    offsets = world.lamps.T[:, :, None] - points[:, None]
    towards = unit(offsets)
    beam = jax.nn.sigmoid(_AIM[:, 3:] - dot(jnp.asarray(_AIM.T[:3, :, None]), towards))
    return towards, beam / dot(offsets, offsets)


def _tinted(shares: Array) -> Array:
    """Each lamp's share [lamps, n] as light [3, n]."""
    lamps = zip(_POWER, shares, strict=True)
    return jnp.asarray(sum(power[:, None] * share[None] for power, share in lamps))


def _light(world: World, own: Array, points: Array, more: list[Array]) -> tuple[Any, ...]:
    """`_lamplight` with shadows, how open the sky is, and how `more` rays pass the solids."""
    towards, shares = _lamplight(world, points)
    up = jnp.zeros_like(points).at[2].set(1.0)
    rays = jnp.concatenate([towards, jnp.stack([up, *more], axis=1)], axis=1)
    passed = _passing(world.solids, world.count, own, points, rays)
    lit = jax.nn.sigmoid(passed.angle[: len(LAMPS)] / _SOFTNESS[:, None])
    covered = jax.nn.sigmoid(-passed.angle[len(LAMPS)] / _OCCLUSION[1])
    return towards, shares * lit, 1 - _OCCLUSION[0] * covered, passed


def _on_ground(points: Array, rays: Array) -> Array:
    return points + rays * (points[2] / jnp.maximum(-rays[2], 0.02))[None]


def _ground_light(towards: Array, shares: Array, sky: Array) -> Array:
    return _GROUND[0] * _tinted(shares * towards[2]) + _GROUND[1] * sky[None]


def _encoded(light: Array) -> Array:
    return jnp.clip(1.055 * jnp.maximum(light, 1e-3) ** (1 / 2.4) - 0.055, 0, 1)


def ground(world: World, rays: Array) -> Array:
    """The colour [3, n] where rays [3, n] from the camera meet the ground."""
    points = _on_ground(jnp.broadcast_to(world.eye[:, None], rays.shape), rays)
    towards, shares, sky, _ = _light(world, jnp.int32(-1), points, [])
    return _encoded(_ground_light(towards, shares, sky))


def objects(world: World, rays: Array, own: Array) -> Array:
    """The colour [3, n] where rays [3, n] from the camera meet the solids numbered `own` [n]."""
    points, normals = _intersect(world.solids, own, world.eye, rays)
    facing = -dot(rays, normals)
    bounced = rays + 2 * facing[None] * normals
    towards, shares, sky, passed = _light(world, own, points, [bounced])
    up, colour = (1 + normals[2]) / 2, world.colour[own].T
    ambient = _AMBIENT[0] * up * sky + _AMBIENT[1] * (1 - up) + _AMBIENT[2] * facing
    diffuse = _tinted(shares * jnp.maximum(dot(towards, normals[:, None]), 0)) + ambient[None]
    sheen = _SHEEN[0] + _SHEEN[1] * (1 - facing) ** 3
    rubber = (colour + sheen[None]) * diffuse

    aside = dot(towards, bounced[:, None]) - 1
    glints = sum(gain * jnp.exp(sharpness * aside) for gain, sharpness in _GLINTS)
    neighbour = jax.nn.sigmoid(-30 * passed.angle[-1])[None]
    mirrored = (1 - neighbour) * _surroundings(world, own, points, bounced)
    mirrored += neighbour * _MIRROR[1] * world.colour[passed.solid[-1]].T
    metal = colour * (mirrored + _tinted(shares * glints) + _MIRROR[2] * diffuse)
    return _encoded(jnp.where(world.metal[own][None], metal, rubber))


def _surroundings(world: World, own: Array, points: Array, rays: Array) -> Array:
    """The ground or the sky, as a rough mirror shows them."""
    spots = _on_ground(points, rays)
    centre = world.solids.centre[own].T
    apart = jnp.hypot(*(spots - centre)[:2]) / centre[2]
    open_sky = 1 - _OCCLUSION[0] / (1 + apart**4)
    below = _ground_light(*_lamplight(world, spots), jnp.ones_like(apart))
    behind = jax.nn.sigmoid(4 * dot(jnp.asarray(_AWAY), rays))
    above = _SKY[0] + (_SKY[1] + _SKY[2] * behind) * (1 - rays[2]) ** 2
    down = jax.nn.sigmoid(-12 * rays[2])
    return _MIRROR[0] * below * (down * open_sky)[None] + ((1 - down) * above)[None]


class Passing(NamedTuple):
    """The least angle by which each ray clears a solid (negative for a hit), and that solid."""

    angle: Array
    solid: Array


def dot(a: Array, b: Array) -> Array:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def unit(vector: Array) -> Array:
    return vector * jax.lax.rsqrt(dot(vector, vector) + 1e-12)[None]


def _turned(vector: Array, turn: Array) -> Array:
    cos, sin = jnp.cos(turn), jnp.sin(turn)
    x, y, z = vector
    return jnp.stack([cos * x - sin * y, sin * x + cos * y, z])


def _intersect(solids: Solids, own: Array, origin: Array, rays: Array) -> tuple[Array, Array]:
    """The point and normal where each ray from `origin` [3] meets its solid `own`."""
    centre, rounding, square = solids.centre[own].T, solids.rounding[own], solids.square[own]
    core = centre[2] - rounding
    cos, sin = jnp.cos(solids.turn)[own], jnp.sin(solids.turn)[own]

    def from_core(point: Array) -> Array:
        x, y, z = point - centre
        along, across = (_overshoot(v, core) for v in (cos * x + sin * y, cos * y - sin * x))
        outward = jnp.maximum(1 - core * jax.lax.rsqrt(x * x + y * y + 1e-12), 0)
        x = jnp.where(square, cos * along - sin * across, x * outward)
        y = jnp.where(square, sin * along + cos * across, y * outward)
        return jnp.stack([x, y, _overshoot(z, core)])

    def step(_: int, point: Array) -> Array:
        # The distance to a convex solid is convex along a ray, so Newton's steps stay outside.
        away = from_core(point)
        length = jnp.sqrt(dot(away, away)) + 1e-9
        slope = jnp.maximum(-dot(away, rays) / length, 0.1)
        return point + rays * ((length - rounding) / slope)[None]

    start = dot(centre - origin[:, None], rays) - 1.8 * centre[2]
    point = jax.lax.fori_loop(0, _NEWTON_STEPS, step, origin[:, None] + rays * start[None])
    return point, unit(from_core(point))


def _overshoot(value: Array, limit: Array) -> Array:
    return value - jnp.clip(value, -limit, limit)


def _passing(solids: Solids, count: Array, own: Array, points: Array, rays: Array) -> Passing:
    """How rays [3, ..., n] from points [3, n] pass the first `count` solids, all but their `own`.

    Each solid is tried at the ray's nearest point to its centre, which is enough for soft shadows
    and rough reflections.
    """
    points = jnp.broadcast_to(jnp.expand_dims(points, range(1, rays.ndim - 1)), rays.shape)
    own = jnp.broadcast_to(own, rays.shape[1:])

    def nearer(index: Array, best: Passing) -> Passing:
        centre = solids.centre[index]
        start = points - jnp.expand_dims(centre, range(1, rays.ndim))
        travel = jnp.maximum(-dot(start, rays), 0.02)
        x, y, z = _turned(start + rays * travel[None], -solids.turn[index])
        level = jnp.where(solids.square[index], jnp.maximum(x * x, y * y), x * x + y * y)
        is_ball = solids.rounding[index] == centre[2]
        reach = jnp.sqrt(jnp.where(is_ball, level + z * z, jnp.maximum(level, z * z)))
        angle = jnp.where(own == index, jnp.inf, (reach - centre[2]) / travel)
        solid = jnp.where(angle < best.angle, index, best.solid)
        return Passing(jnp.minimum(angle, best.angle), solid)

    clear = Passing(jnp.full(own.shape, 10.0, rays.dtype), jnp.zeros(own.shape, jnp.int32))
    return jax.lax.fori_loop(jnp.int32(0), count, nearer, clear)

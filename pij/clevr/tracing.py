"""Where rays meet a scene's solids. Vectors are [3, rays], so that a CPU works along the rays."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pij.clevr.scenes import Solids

_NEWTON_STEPS = 5


class Passing(NamedTuple):
    """For each ray: the least angle by which it clears a solid (negative if it hits), and which."""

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


def meet(solids: Solids, own: Array, origin: Array, rays: Array) -> tuple[Array, Array]:
    """The point and the normal where each ray from `origin` [3] meets the solid it is known to."""
    centre, rounding, square = solids.centre[own].T, solids.rounding[own], solids.square[own]
    core = centre[2] - rounding
    cos, sin = jnp.cos(solids.turn)[own], jnp.sin(solids.turn)[own]

    def from_core(point: Array) -> Array:
        x, y, z = point - centre
        along, across = (_beyond(v, core) for v in (cos * x + sin * y, cos * y - sin * x))
        outward = jnp.maximum(1 - core * jax.lax.rsqrt(x * x + y * y + 1e-12), 0)
        x = jnp.where(square, cos * along - sin * across, x * outward)
        y = jnp.where(square, sin * along + cos * across, y * outward)
        return jnp.stack([x, y, _beyond(z, core)])

    def step(_: int, point: Array) -> Array:
        # The distance to a convex solid is convex along a ray, so Newton's steps stay outside.
        away = from_core(point)
        length = jnp.sqrt(dot(away, away)) + 1e-9
        return (
            point + rays * ((length - rounding) / jnp.maximum(-dot(away, rays) / length, 0.1))[None]
        )

    start = dot(centre - origin[:, None], rays) - 1.8 * centre[2]
    point = jax.lax.fori_loop(0, _NEWTON_STEPS, step, origin[:, None] + rays * start[None])
    return point, unit(from_core(point))


def _beyond(value: Array, limit: Array) -> Array:
    return value - jnp.clip(value, -limit, limit)


def passing(solids: Solids, count: Array, own: Array, points: Array, rays: Array) -> Passing:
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
        return Passing(
            jnp.minimum(angle, best.angle), jnp.where(angle < best.angle, index, best.solid)
        )

    clear = Passing(jnp.full(own.shape, 10.0, rays.dtype), jnp.zeros(own.shape, jnp.int32))
    return jax.lax.fori_loop(jnp.int32(0), count, nearer, clear)

"""Flax's two kinds of module. They run without `jax.jit`, so that hooks get real arrays."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import errors, nnx

from pij._inputs import containers
from pij._models.model import Hook, Hooks, Model
from pij._models.options import Options

After = Callable[[str, Any], Any]  # From a layer's name and output to what goes on in its place.


class Linen(Model):
    """A bound module, through `intercept_methods`."""

    def __init__(self, bound: nn.Module, options: Options) -> None:
        super().__init__(options)
        if bound.scope is None:
            raise ValueError("A Linen module needs its weights. Pass model.bind(variables).")
        self.module, self.variables = bound.unbind()
        self.parts: dict[str, nn.Module] = {}  # Those that have been called.

    def layers(self, batch: Any) -> list[str]:
        called: dict[str, None] = {}
        self.apply(self.variables, batch, lambda name, output: called.setdefault(name) or output)
        return list(called)

    def _call(self, batch: Any, mask: np.ndarray | None, hooks: Hooks) -> Any:
        return self.apply(self.variables, batch, functools.partial(_hooked, hooks))

    def apply(self, variables: Any, batch: Any, after: After) -> Any:
        def intercept(call: Any, args: Any, kwargs: Any, context: Any) -> Any:
            output, name = call(*args, **kwargs), ".".join(context.module.path)
            if not name or context.method_name != "__call__":
                return output
            self.parts[name] = context.module
            return after(name, output)

        try:
            with nn.intercept_methods(intercept):
                return _run(functools.partial(self.module.apply, variables), batch)
        except (errors.InvalidRngError, errors.ModifyScopeVariableError) as error:
            raise ValueError(
                "The model is in training mode: it draws random numbers or updates its statistics. "
                "Build it with deterministic=True and use_running_average=True."
            ) from error


class NNX(Model):
    """A copy of an NNX module with the same weights, whose layers get subclasses that call hooks.

    NNX has no hooks of its own: `nnx.capture` reads a layer's output, but cannot replace it.
    """

    def __init__(self, module: nnx.Module, options: Options) -> None:
        super().__init__(options)
        self.given, self.module = module, nnx.clone(module)
        self.parts = {".".join(map(str, path)): m for path, m in nnx.iter_modules(self.module)}
        self._containers = {n for n, m in self.parts.items() if isinstance(m, nnx.Sequential)}
        self._after: After = lambda name, output: output
        for name, part in self.parts.items():
            drops = isinstance(part, nnx.Dropout) and part.rate and not part.deterministic
            if drops or (isinstance(part, nnx.BatchNorm) and not part.use_running_average):
                raise ValueError(
                    f"The model's layer '{name}' is in training mode. Call model.eval() first."
                )
        for name in self.layers(None):
            self._hook_into(name)

    def _hook_into(self, name: str) -> None:
        kind = type(self.parts[name])

        def call(part: Any, *args: Any, **kwargs: Any) -> Any:
            return self._after(name, kind.__call__(part, *args, **kwargs))

        # `nnx.Sequential` reads the signature.
        hooked = type(kind.__name__, (kind,), {"__call__": functools.wraps(kind.__call__)(call)})
        object.__setattr__(self.parts[name], "__class__", hooked)

    def layers(self, batch: Any) -> list[str]:
        return [name for name, part in self.parts.items() if name and callable(part)]

    def _call(self, batch: Any, mask: np.ndarray | None, hooks: Hooks) -> Any:
        return self.apply(self.module, batch, functools.partial(_hooked, hooks))

    def apply(self, module: nnx.Module, batch: Any, after: After) -> Any:
        self._after = after
        return _run(module, batch)


def _hooked(hooks: Hooks, name: str, output: Any) -> Any:
    return _on_output(hooks[name], output) if name in hooks else output


def _run(function: Callable[..., Any], batch: Any) -> Any:
    def array(values: Any) -> Any:
        is_ready = isinstance(values, list | jax.Array)
        return values if is_ready else jnp.asarray(containers.to_numpy("x", values))

    with jax.default_matmul_precision(jax.default_matmul_precision.value or "highest"):
        if isinstance(batch, dict):
            return function(**{name: array(part) for name, part in batch.items()})
        return function(*map(array, batch if isinstance(batch, tuple) else [batch]))


def _on_output(hook: Hook, output: Any) -> Any:
    """Call `hook` on all the floats that a layer returns. Inside `jit` it gets none."""
    leaves, tree = jax.tree.flatten(output)
    places = [place for place, leaf in enumerate(leaves) if _is_real_floats(leaf)]
    new = hook([np.asarray(leaves[place], np.float32) for place in places])
    for place, values in zip(places, new or (), strict=False):
        if values is not None:
            leaves[place] = jnp.asarray(values, leaves[place].dtype)
    return jax.tree.unflatten(tree, leaves)


def _is_real_floats(leaf: Any) -> bool:
    real = isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer)
    return real and leaf.ndim > 0 and jnp.issubdtype(leaf.dtype, jnp.floating)

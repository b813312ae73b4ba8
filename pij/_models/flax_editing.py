"""Changing one layer of a Flax module. Gradients are compiled, with the weights as arguments."""

import abc
import copy
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx, traverse_util
from flax.core import meta

from pij._inputs import containers
from pij._models.editing import Change, Editable, LayerEdit, Place, Pullback, low_rank
from pij._models.model import logits_in
from pij._models.rows import Rows


class _EditableFlax(Editable):
    def __init__(self, model: Any, state: Any, build: Callable[[Any], Any]) -> None:
        """`build` makes of the arrays in `state` what the model's `apply` takes."""
        super().__init__(model)
        self._state = state

        def forward(arrays: Any, state: Any, batch: Any, place: Place, change: Change) -> Any:
            def after(name: str, output: Any) -> Any:
                return _changed(output, place, change, arrays) if name == place.layer else output

            logits = logits_in(model.apply(build(state), batch, after))
            return logits.reshape(len(logits), -1).astype(jnp.float32)

        def backward(gradient: Any, arrays: Any, *others: Any) -> Any:
            return jax.vjp(lambda arrays: forward(arrays, *others), arrays)[1](gradient)[0]

        self._forward = jax.jit(forward, static_argnums=(3, 4))
        self._backward = jax.jit(backward, static_argnums=(4, 5))

    def run(
        self,
        x: Rows,
        rows: np.ndarray,
        place: Place,
        change: Change,
        arrays: Sequence[np.ndarray],
        recording: Any = None,
        differentiates: bool = True,
    ) -> tuple[np.ndarray, Pullback]:
        if self.model.options.next_tokens is not None:
            raise ValueError("Wrap this language model in a module that gives the answers' logits.")
        batch = jax.tree.map(functools.partial(containers.to_numpy, "x"), x.batch(rows)[0])
        given = [*arrays], self._state, batch, place, change
        try:
            outputs = np.asarray(self._forward(*given))
        except jax.errors.JAXTypeError as error:
            raise ValueError("For its gradients, the model must run under jax.jit.") from error
        return outputs, lambda gradient: [*map(np.asarray, self._backward(gradient, *given))]

    @abc.abstractmethod
    def _within(self, layer: str) -> Any:
        """The layer's parameters."""

    def has_weights(self, layer: str) -> bool:
        return any(one.ndim > 1 for one in jax.tree.leaves(self._within(layer)))

    def takes_offset(self, layer: str) -> bool:
        return not self.folds(layer) or self.model.parts[layer].use_bias

    def _weights(self) -> Iterable[np.ndarray]:
        attached = getattr(self.model.module, "pij_edits", ())
        return filter(_is_floats, jax.tree.leaves((self._state, attached)))


class EditableNNX(_EditableFlax):
    def __init__(self, model: Any) -> None:
        graph, state = nnx.split(model.module)
        super().__init__(model, state, lambda state: nnx.merge(graph, state, copy=True))

    def _within(self, layer: str) -> Any:
        return nnx.state(self.model.parts[layer], nnx.Param)

    def folds(self, layer: str) -> bool:
        part = _part_of(self.model.given, layer)
        if not _is_linear(part, nnx.Linear, nnx.Conv):
            return False
        others = (one for _, one in nnx.iter_modules(self.model.given) if one is not part)
        return not any(part.kernel is own for one in others for own in vars(one).values())

    def edited(self, edit: LayerEdit | None, folded: bool) -> Any:
        model = nnx.clone(self.model.given)
        if edit is None:
            return model
        part = _part_of(model, edit.place.layer)
        if folded:
            part.kernel[...] = _folded(edit, "kernel", part.kernel[...])
            if part.use_bias:
                part.bias[...] = _folded(edit, "bias", part.bias[...])
            return model
        kind, name = type(part), f"pij_edit_{sum(n.startswith('pij_edit') for n in vars(part))}"

        @functools.wraps(kind.__call__)
        def call(own: Any, *args: Any, **kwargs: Any) -> Any:
            arrays = [one[...] for one in getattr(own, name)]
            return _changed(kind.__call__(own, *args, **kwargs), edit.place, low_rank, arrays)

        setattr(part, name, nnx.List([nnx.Variable(jnp.asarray(one)) for one in edit.arrays]))
        object.__setattr__(part, "__class__", type(kind.__name__, (kind,), {"__call__": call}))
        return model


class EditableLinen(_EditableFlax):
    def __init__(self, model: Any) -> None:
        super().__init__(model, model.variables, lambda variables: variables)

    def _within(self, layer: str) -> Any:
        flat, path = traverse_util.flatten_dict(self._state), ("params", *layer.split("."))
        return {key: one for key, one in flat.items() if key[: len(path)] == path}

    def folds(self, layer: str) -> bool:
        return _is_linear(self.model.parts[layer], nn.Dense, nn.Conv) and self.has_weights(layer)

    def edited(self, edit: LayerEdit | None, folded: bool) -> Any:
        module, flat = self.model.module, traverse_util.flatten_dict(self._state)
        if edit is not None and folded:
            for key, one in self._within(edit.place.layer).items():
                flat[key] = meta.replace_boxed(one, _folded(edit, key[-1], meta.unbox(one)))
        elif edit is not None:
            module = _intercepting(module, edit)
        return module.bind(traverse_util.unflatten_dict(flat))


def _intercepting(module: nn.Module, edit: LayerEdit) -> nn.Module:
    """A module of a subclass whose calls make the edit. It takes the same variables."""
    kind = type(module)

    def call(own: Any, *args: Any, **kwargs: Any) -> Any:
        path = (*own.path, *edit.place.layer.split("."))

        def intercept(inner: Any, args: Any, kwargs: Any, context: Any) -> Any:
            output = inner(*args, **kwargs)
            if context.method_name != "__call__" or context.module.path != path:
                return output
            return _changed(output, edit.place, low_rank, edit.arrays)

        with nn.intercept_methods(intercept):
            return kind.__call__(own, *args, **kwargs)

    other, edits = copy.copy(module), (*getattr(kind, "pij_edits", ()), edit.arrays)
    members = {"__call__": call, "pij_edits": edits}
    object.__setattr__(other, "__class__", type(kind.__name__, (kind,), members))
    return other


def _part_of(module: nnx.Module, layer: str) -> Any:
    return next(one for path, one in nnx.iter_modules(module) if ".".join(map(str, path)) == layer)


def _is_linear(part: Any, dense: Any, convolution: Any) -> bool:
    plain = type(part) is convolution and part.feature_group_count == 1 and part.mask is None
    return plain or type(part) is dense


def _folded(edit: LayerEdit, name: str, weights: jax.Array) -> jax.Array:
    return jnp.asarray(edit.fold(np.asarray(weights), -1, name == "bias"))


def _is_floats(leaf: Any) -> bool:
    return getattr(leaf, "ndim", 0) > 0 and jnp.issubdtype(leaf.dtype, jnp.floating)


def _changed(output: Any, place: Place, change: Change, arrays: Sequence[Any]) -> Any:
    leaves, tree = jax.tree.flatten(output)
    index = [i for i, leaf in enumerate(leaves) if _is_floats(leaf)][place.array]
    values = jnp.moveaxis(leaves[index], place.rows, 0)
    with jax.numpy_rank_promotion("allow"):
        values = (values + change(values, *arrays)).astype(values.dtype)
    leaves[index] = jnp.moveaxis(values, 0, place.rows)
    return jax.tree.unflatten(tree, leaves)

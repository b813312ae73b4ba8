"""A value as JSON and a table of arrays, and back.

Loading builds only the types that a table of tags lists, so a file cannot run code.
"""

import dataclasses
import math
from collections.abc import Iterable, Mapping

import flax.linen as nn
import jax
import numpy as np

from pij._base.types import Json, Stored, Tree

Tags = Mapping[str, Stored]


def describe(value: object, tags: Tags) -> tuple[Json, dict[str, np.ndarray], list[nn.Module]]:
    """JSON, the arrays that it refers to by key, and the user's networks that it names."""
    arrays: dict[str, np.ndarray] = {}
    networks = []

    def keep(array: np.ndarray) -> str:
        arrays[str(len(arrays) + 1)] = np.ascontiguousarray(array)
        return str(len(arrays))

    def node(value: object) -> Json:
        for tag, stored in tags.items():
            fits = isinstance(value, stored.kind) if stored.build else type(value) is stored.kind
            if fits and stored.when(value):
                fields = {key: getattr(value, name) for key, name in stored.attributes.items()}
                if isinstance(value, nn.Module):  # Knowledge's format has no lists, only tuples.
                    fields = {k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()}
                return {"type": tag, "fields": {key: node(item) for key, item in fields.items()}}
        match value:
            case bytes():
                return {"bytes": keep(np.frombuffer(value, np.uint8))}
            case np.ndarray() | jax.Array() if value.ndim and value.size:
                return {"array": keep(np.asarray(value))}
            case np.ndarray() | jax.Array():  # Orbax refuses an empty one.
                return {
                    "small": node(value.tolist()),
                    "dtype": value.dtype.name,
                    "shape": list(value.shape),
                }
            case np.generic():
                return node(value.item())
            case nn.Module():
                networks.append(value)
                return {"network": signature(value)}
            case Mapping() if all(isinstance(key, str) for key in value):
                return {"mapping": {key: node(item) for key, item in value.items()}}
            case list():
                return {"list": [node(item) for item in value]}
            case tuple() if type(value) is tuple:
                return [node(item) for item in value]
            case float() if not math.isfinite(value):  # JSON has no word for these.
                return {"float": str(value)}
            case None | str() | int() | float():
                return value
        raise ValueError(f"pij cannot store a {type(value).__name__}, so nothing was saved.")

    return node(value), arrays, networks


def rebuild(
    tree: Json, arrays: Mapping[str, np.ndarray], tags: Tags, networks: Iterable[nn.Module]
) -> Tree:
    """The inverse of `describe`, given the user's own networks."""
    supplied = {signature(network): network for network in networks}

    def build(node: Json) -> Tree:
        match node:
            case list():
                return tuple(map(build, node))
            case {"list": items}:
                return list(map(build, items))
            case {"array": key}:
                return arrays[key]
            case {"small": values, "dtype": dtype, "shape": shape}:
                return np.array(build(values), dtype).reshape(shape)
            case {"bytes": key}:
                return arrays[key].tobytes()
            case {"float": text}:
                return float(text)
            case {"mapping": items}:
                return {key: build(item) for key, item in items.items()}
            case {"type": tag, "fields": fields}:
                stored = tags[tag]
                arguments = {stored.attributes[key]: build(item) for key, item in fields.items()}
                return (stored.build or stored.kind)(**arguments)
            case {"network": wanted}:
                if wanted not in supplied:
                    raise ValueError(
                        f"This was made with your own network {wanted}, and code is not stored. "
                        "Pass it with the same arguments: pij.load(path, networks=[...])."
                    )
                return supplied[wanted]
        return node

    return build(tree)


def signature(value: object) -> str:
    """A network's class and arguments, spelt the same in every process."""
    if isinstance(value, nn.Module):
        names = [f.name for f in dataclasses.fields(value) if f.name not in ("parent", "name")]
        arguments = ", ".join(f"{name}={signature(getattr(value, name))}" for name in names)
        return f"{type(value).__name__}({arguments})"
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(signature, value))}]"
    if isinstance(value, Mapping):
        return signature(sorted(value.items()))
    if value is None or isinstance(value, str | int | float | np.generic):
        return str(value)
    return getattr(value, "__name__", type(value).__name__)

"""Knowledge as JSON and a table of arrays, and back.

Loading builds only the types listed here, so a file cannot run code. Their names and fields are
part of the format: changing one needs a new format number and a migration.
"""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from pij._inputs.fields import Field
from pij._inputs.holdout import Past
from pij._inputs.scaling import Scaling
from pij._inputs.view import View
from pij._partitions.autoencoder import Frame
from pij._partitions.bottleneck import Bottleneck, Port
from pij._partitions.given import Given
from pij._partitions.knowledge import Knowledge
from pij._partitions.learned import Learned
from pij._partitions.rest import Recipe, Rest
from pij._steps.promote import Concept, Promoted
from pij.channels import Bernoulli, Categorical, Gaussian
from pij.networks import MLP

_TYPES: dict[str, type] = {
    kind.__name__: kind
    for kind in (
        *(Knowledge, Past, Field, Scaling, View),
        *(Given, Learned, Rest, Recipe, Frame, Promoted, Concept, Port, Bottleneck),
        *(Bernoulli, Categorical, Gaussian, MLP),
    )
}


def describe(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """`value` as JSON. Its arrays are added to `arrays` and referred to by key."""
    if isinstance(value, bytes):
        return {"bytes": describe(np.frombuffer(value, np.uint8), arrays)["array"]}
    if isinstance(value, np.ndarray | jax.Array):
        key = str(len(arrays))
        arrays[key] = np.ascontiguousarray(value)
        return {"array": key}
    if type(value) in _TYPES.values():
        fields = {name: describe(item, arrays) for name, item in _fields(value).items()}
        return {"type": type(value).__name__, "fields": fields}
    if isinstance(value, nn.Module):
        return {"network": signature(value)}
    if isinstance(value, Mapping):
        return {"mapping": {key: describe(item, arrays) for key, item in value.items()}}
    if isinstance(value, tuple | list):
        return [describe(item, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def rebuild(node: Any, arrays: Mapping[str, np.ndarray], networks: Iterable[nn.Module]) -> Any:
    """The inverse of `describe`, given the user's own networks."""
    supplied = {signature(network): network for network in networks}

    def build(node: Any) -> Any:
        match node:
            case list():
                return tuple(map(build, node))
            case {"array": key}:
                return arrays[key]
            case {"bytes": key}:
                return arrays[key].tobytes()
            case {"mapping": items}:
                return {key: build(item) for key, item in items.items()}
            case {"type": name, "fields": fields}:
                return _TYPES[name](**build({"mapping": fields}))
            case {"network": wanted}:
                if wanted not in supplied:
                    raise ValueError(
                        f"This checkpoint was made with your own network {wanted}, and code is not "
                        "stored. Pass it with the same arguments: pij.load(path, networks=[...])."
                    )
                return supplied[wanted]
        return node

    return build(node)


def signature(value: Any) -> str:
    """A network's class and arguments, spelt the same in every process."""
    if isinstance(value, nn.Module):
        arguments = ", ".join(f"{key}={signature(item)}" for key, item in _fields(value).items())
        return f"{type(value).__name__}({arguments})"
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(signature, value))}]"
    if isinstance(value, Mapping):
        return signature(sorted(value.items()))
    if value is None or isinstance(value, str | int | float | np.generic):
        return str(value)
    return getattr(value, "__name__", type(value).__name__)


def _fields(value: Any) -> dict[str, Any]:
    if isinstance(value, tuple):
        return value._asdict()  # type: ignore[attr-defined]
    skipped = ("parent", "name") if isinstance(value, nn.Module) else ()
    names = [field.name for field in dataclasses.fields(value) if field.name not in skipped]
    return {name: getattr(value, name) for name in names}

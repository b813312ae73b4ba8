"""Keeping partitions and results on disk."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import flax.linen as nn
import jax

from pij._base.paths import local_folder
from pij._discovery.result import Discovery
from pij._interventions import contrasting
from pij._interventions.effects import Effects
from pij._partitions.knowledge import Knowledge
from pij._plots.result import Result
from pij._readings.reading import Reading
from pij._readings.reliance import Contrast
from pij._removal import fix
from pij._solvers.counting import predictor as counting
from pij._solvers.network import solve as network
from pij._steps import audit
from pij._storage import folder, tags
from pij._storage.schema import Tags
from pij.networks import check_module


def save(known: Knowledge | Result, path: str | os.PathLike[str]) -> None:
    """Writes partitions or a result to a folder, in place of any of that kind there.

    What was there is replaced only once the new files have been read back whole. Under
    `jax.distributed`, every process calls it with a folder that they all share.

    Args:
        known: A `Knowledge`, or any result.
            A reading is stored with its partitions, its codes and its target, and without x.
            Effects, fixes and discoveries are stored with their examples, and without any model.
        path: A folder on this machine. An address such as gs://bucket is refused.

    Raises:
        OSError: If `path` holds something else, or the save fails. It is left as it was.

    Example:
        >>> pij.save(pij.give(pij.start(2), "size", {"size": [0, 1, 2]}), "out/size")
        >>> pij.load("out/size")
        Knowledge(partitions=['size'], seeds=[0, 1])
    """
    kind = _kind(known)
    folder.save(local_folder(path), kind, known, _tags(kind))


def load(
    path: str | os.PathLike[str], networks: Iterable[nn.Module] | Mapping[str, nn.Module] = ()
) -> Any:
    """Reads what `save` wrote, on any number of devices. It runs no code from the files.

    Args:
        path: The folder.
        networks: Any Flax modules of your own that it was made with, in a list or a mapping. Each
            is matched by its class name and arguments.

    Returns:
        The partitions or the result, which works as the one that was saved did.

    Raises:
        OSError: If the checkpoint is missing or damaged, or a newer pij wrote it.

    Example:
        >>> pij.save(reading, "out/reading")
        >>> pij.load("out/reading").to_dict() == reading.to_dict()
        True
    """
    modules = jax.tree.leaves(networks)
    for module in modules:
        check_module("Each of networks", module)
    where = local_folder(path)
    manifest = folder.read_manifest(where / folder.MANIFEST)
    return folder.load(where, manifest, _tags(manifest.kind), modules)


def _kind(value: object) -> str:
    for kind in (Knowledge, Reading, Contrast, Effects, Discovery, audit.Audit, fix.Fix):
        if isinstance(value, kind):
            return kind.__name__.lower()
    from pij.infoexplain import Ranking  # Late, as scikit-learn is slow to import.

    if isinstance(value, Ranking):
        return "ranking"
    raise ValueError(
        "pij.save takes a Knowledge, a Contrast, Effects, a Fix, a Discovery, an Audit, a Reading "
        f"or a Ranking, not {type(value).__name__}."
    )


def _tags(kind: str) -> Tags:
    if kind == "ranking":
        return tags.ranking()
    if kind in ("effects", "fix"):
        from pij._interventions import stored  # Late, as it brings pandas.

        return tags.ESTIMATES | stored.TAGS | fix.TAGS
    if kind == "discovery":
        from pij._discovery import gather as discovery

        return tags.ESTIMATES | discovery.TAGS
    if kind == "audit":
        return tags.ESTIMATES | audit.TAGS
    if kind == "reading":
        return {**tags.READING, **network.TAGS, **counting.TAGS}
    return tags.KNOWLEDGE if kind == "knowledge" else tags.CONTRAST | contrasting.TAGS

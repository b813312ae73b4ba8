"""A checkpoint's folder: a manifest, and the Orbax arrays that it points to.

A save writes new arrays beside the old, and then replaces the manifest in one step. So wherever it
is interrupted, the manifest points to a whole set of arrays.
"""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from pij._engine import hosts
from pij._partitions import knowledge
from pij._partitions.knowledge import Knowledge
from pij._storage import schema as description
from pij.networks import check_module

FORMAT = 1
MANIFEST = "pij.json"
_OURS = re.compile(r"arrays-[0-9a-f]{32}(\.[\w.-]+)?")  # With a suffix, it is an unfinished write.


def save(known: Knowledge, path: str | os.PathLike[str]) -> None:
    """Writes the frozen partitions to a folder, in place of any checkpoint that is there.

    Under `jax.distributed`, every process calls it with a folder that they all share.

    Raises:
        OSError: If `path` holds something other than a checkpoint. It is left as it was.
    """
    from orbax.checkpoint import v1 as orbax  # It takes a second to import.

    knowledge.check(known, "save", needs_partitions=False)
    folder = Path(path).expanduser().resolve()
    hosts.together(lambda: _check_free(folder))
    arrays = {"seeds": np.array(known.seeds)}  # Orbax refuses an empty tree.
    described = description.describe(known, arrays)
    name = f"arrays-{hosts.unique_name()}"
    manifest = {
        "format": FORMAT,
        "arrays": name,
        "sha256": _digest(described, arrays),
        "knowledge": described,
    }
    draft = folder / f"{name}.json"
    hosts.on_first(lambda: _write_draft(draft, json.dumps(manifest)))
    hosts.together(lambda: _check_shared(draft))
    orbax.save(folder / name, arrays)
    hosts.on_first(lambda: _commit(draft))


def _write_draft(draft: Path, text: str) -> None:
    draft.parent.mkdir(parents=True, exist_ok=True)
    with draft.open("w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())


def _check_shared(draft: Path) -> None:
    if not draft.exists():
        raise OSError(f"{draft.parent} is not the folder that process 0 sees. Use a shared one.")


def _commit(draft: Path) -> None:
    """Makes a draft the manifest, and removes the arrays of all others."""
    draft.replace(draft.with_name(MANIFEST))
    for stale in draft.parent.iterdir():
        if _OURS.fullmatch(stale.name) and stale.name != draft.stem:
            shutil.rmtree(stale) if stale.is_dir() else stale.unlink()


def load(path: str | os.PathLike[str], networks: Any = ()) -> Knowledge:
    """Reads a checkpoint, on any number of devices.

    Args:
        path: The folder that `save` wrote.
        networks: Any Flax modules of your own that the partitions were made with, in a list or a
            mapping. Each is matched by its class name and arguments.

    Raises:
        OSError: If the checkpoint is missing or damaged, or a newer pij wrote it.
    """
    from orbax.checkpoint import v1 as orbax

    networks = jax.tree.leaves(networks)
    for network in networks:
        check_module("Each of networks", network)
    folder = Path(path).expanduser().resolve()
    manifest = _read_manifest(folder)
    try:
        arrays = {k: np.asarray(v) for k, v in orbax.load(folder / manifest["arrays"]).items()}
    except Exception as error:  # Orbax and TensorStore have many ways to say so.
        raise _damaged(folder, "its arrays cannot be read") from error
    if _digest(manifest["knowledge"], arrays) != manifest["sha256"]:
        raise _damaged(folder, "its contents do not match their checksum")
    try:
        return description.rebuild(manifest["knowledge"], arrays, networks)
    except (KeyError, TypeError, AttributeError) as error:
        raise _damaged(folder, f"{MANIFEST} does not describe partitions") from error


def _check_free(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise FileExistsError(
            f"{folder} is a file, and a checkpoint is a folder. Choose another path."
        )
    if (folder / MANIFEST).exists():
        _read_manifest(folder)
    elif folder.exists() and not all(_OURS.fullmatch(entry.name) for entry in folder.iterdir()):
        raise FileExistsError(
            f"{folder} holds other files and is not a pij checkpoint, so nothing was saved. "
            "Choose a new or empty folder."
        )


def _read_manifest(folder: Path) -> dict[str, Any]:
    if not (folder / MANIFEST).is_file():
        why = f"it has no {MANIFEST}" if folder.exists() else "it does not exist"
        raise FileNotFoundError(f"{folder} is not a pij checkpoint: {why}.")
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except ValueError as error:
        raise _damaged(folder, f"{MANIFEST} is not valid JSON") from error
    match manifest:
        case {"format": int(number)} if number > FORMAT:
            raise OSError(
                f"The checkpoint at {folder} has format {number}, newer than this version of pij "
                f"reads ({FORMAT}). Upgrade pij."
            )
        case {"format": 1, "arrays": str(name), "sha256": _, "knowledge": _} if _OURS.fullmatch(
            name
        ):
            return manifest
    raise _damaged(folder, f"{MANIFEST} lacks entries")


def _damaged(folder: Path, why: str) -> OSError:
    return OSError(
        f"The checkpoint at {folder} is damaged: {why}. Restore it, or use another path."
    )


def _digest(described: Any, arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(described, sort_keys=True).encode())
    for key, array in sorted(arrays.items()):
        digest.update(f"{key} {array.dtype.str} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()

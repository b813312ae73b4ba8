"""A checkpoint's folder: a manifest, and the arrays that it points to.

A save writes new arrays beside the old, reads them back, and only then replaces the manifest, in
one step. So whatever goes wrong, the manifest points to a whole set of arrays.
"""

import hashlib
import json
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import flax.linen as nn
import jax
import numpy as np

from pij._base.types import Json, Tree
from pij._engine import hosts
from pij._storage import arrays as array_files
from pij._storage import replacing, schema
from pij._storage.schema import Tags

MANIFEST = "pij.json"
# The newest of each kind.
FORMATS = dict.fromkeys(
    ("knowledge", "reading", "ranking", "contrast", "effects", "discovery", "audit", "fix"), 1
) | {"effects": 2}
_OURS = re.compile(r"arrays-[0-9a-f]{32}(\.[\w.-]+)?")  # With a suffix, it is an unfinished write.


class Manifest(NamedTuple):
    """What is saved, the folder of its arrays, its description, and the checksum of both."""

    kind: str
    arrays: str
    tree: Json
    sha256: str


def save(folder: Path, kind: str, value: object, tags: Tags) -> None:
    """Process 0 writes. Every process waits, and all raise if any step fails in any."""
    hosts.together(lambda: _check_free(folder, kind))
    draft = folder / f"arrays-{hosts.unique_name()}.json"
    try:
        hosts.on_first(lambda: _write(draft, kind, value, tags))
        hosts.together(lambda: _check_shared(draft))
        hosts.on_first(lambda: _commit(draft))
    except BaseException:
        # Only the writer tidies up. A draft that is gone is the manifest now, and needs its arrays.
        if jax.process_index() == 0 and draft.exists():
            shutil.rmtree(draft.with_suffix(""), ignore_errors=True)
            draft.unlink(missing_ok=True)
        raise


def load(folder: Path, manifest: Manifest, tags: Tags, networks: Iterable[nn.Module]) -> Tree:
    try:
        arrays = array_files.read(folder / manifest.arrays)
    except Exception as error:  # Orbax and TensorStore have many ways to say so.
        raise _damaged(folder, f"its arrays cannot be read ({error!s:.200})") from error
    if _digest(manifest.tree, arrays) != manifest.sha256:
        raise _damaged(folder, "its contents do not match their checksum")
    try:
        return schema.rebuild(manifest.tree, arrays, tags, networks)
    except (KeyError, TypeError, AttributeError) as error:
        raise _damaged(folder, f"{MANIFEST} does not describe {manifest.kind}") from error


def read_manifest(file: Path) -> Manifest:
    folder = file.parent
    if not file.is_file():
        why = f"it has no {MANIFEST}" if folder.exists() else "it does not exist"
        raise FileNotFoundError(f"{folder} is not a pij checkpoint: {why}.")
    try:
        content = json.loads(file.read_bytes())
    except ValueError as error:
        raise _damaged(folder, f"{MANIFEST} is not valid JSON") from error
    kind = next((k for k in FORMATS if isinstance(content, dict) and k in content), "knowledge")
    match content:
        case {"format": int(number)} if number > FORMATS[kind]:
            raise OSError(
                f"The checkpoint at {folder} has format {number}, newer than this version of pij "
                f"reads ({FORMATS[kind]}). Upgrade pij."
            )
        case {"format": int(number), "arrays": str(name), "sha256": str(sha256)} if number > 0:
            if kind in content and _OURS.fullmatch(name):
                return Manifest(kind, name, content[kind], sha256)
    raise _damaged(folder, f"{MANIFEST} lacks entries")


def entries(folder: Path) -> list[Path]:
    """What a save wrote in a folder, which may hold a user's files too."""
    return [p for p in folder.glob("*") if p.name == MANIFEST or _OURS.fullmatch(p.name)]


def _check_free(folder: Path, kind: str) -> None:
    if folder.exists() and not folder.is_dir():
        raise FileExistsError(
            f"{folder} is a file, and a checkpoint is a folder. Choose another path."
        )
    if (folder / MANIFEST).exists():
        there = read_manifest(folder / MANIFEST).kind
        if there != kind:
            raise FileExistsError(
                f"{folder} holds a saved {there.title()}, which a {kind.title()} would replace, so "
                "nothing was saved. Choose another path."
            )
    elif folder.exists() and not all(_OURS.fullmatch(entry.name) for entry in folder.iterdir()):
        raise FileExistsError(
            f"{folder} holds other files and is not a pij checkpoint, so nothing was saved. "
            "Choose a new or empty folder."
        )


def _write(draft: Path, kind: str, value: object, tags: Tags) -> None:
    """Writes a draft of the manifest and its arrays, and loads them as a user would."""
    tree, arrays, networks = schema.describe(value, tags)
    arrays["0"] = np.zeros(1, np.int8)  # Orbax refuses an empty table.
    content = {"format": FORMATS[kind], "arrays": draft.stem, "sha256": _digest(tree, arrays)}
    replacing.write(draft, json.dumps(content | {kind: tree}).encode())
    try:
        array_files.write(draft.with_suffix(""), arrays)
        load(draft.parent, read_manifest(draft), tags, networks)
    except Exception as error:
        raise OSError(
            f"What pij wrote in {draft.parent} could not be written whole or read back, so nothing "
            f"there was replaced. The cause: {error.__cause__ or error}"
        ) from error


def _check_shared(draft: Path) -> None:
    if not draft.exists():
        raise OSError(f"{draft.parent} is not the folder that process 0 sees. Use a shared one.")


def _commit(draft: Path) -> None:
    """Makes a draft the manifest, and removes the arrays of all others."""
    draft.replace(draft.with_name(MANIFEST))
    for stale in entries(draft.parent):
        if stale.name not in (MANIFEST, draft.stem):
            shutil.rmtree(stale) if stale.is_dir() else stale.unlink()


def _damaged(folder: Path, why: str) -> OSError:
    return OSError(
        f"The checkpoint at {folder} is damaged: {why}. Restore it, or use another path."
    )


def _digest(tree: Json, arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(tree, sort_keys=True).encode())
    for key, array in sorted(arrays.items()):
        digest.update(f"{key} {array.dtype.str} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()

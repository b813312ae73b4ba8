"""Where a command's results go, and what it says as it works."""

import argparse
import contextlib
import json
import os
import platform
import re
import sys
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, TextIO

import pij
from pij._base.paths import local_folder
from pij._partitions.knowledge import Knowledge
from pij._plots.result import Result, render
from pij._storage import folder, replacing

RESULT, REPORT, VALUES = "result.json", "report.html", "concepts.csv"
_SAVED = FOUND, CHECKPOINT, FIX = "found", "checkpoint", "fix"  # Folders that `pij.save` writes.
# What a command writes beside the result and the report, and a pattern for its figures' names.
_FILES = {"discover": (VALUES, FOUND), "demo": (CHECKPOINT,), "remove": (FIX,)}
_FIGURES = {
    "interpret": "reliance|bars|curve",
    "intervene": r"signs|effects|layers|(curve|positions|heads|sites) \d+",
    "remove": "change|groups",
    "discover": r"missing|examples \d+",
    "explain": "faithfulness|tree|c45|rulefit|skope_rules|boosted_rules|greedy_rule_list",
}
_LIBRARIES = ("jax", "flax", "optax", "numpy", "pandas", "scikit-learn")

Files = Mapping[str, str | bytes | Knowledge | Result]


def add_folder(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="folder to write to")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier result")


def add_options(parser: argparse.ArgumentParser, seeds: int) -> None:
    add_folder(parser)
    parser.add_argument(
        "--seeds", type=int, default=seeds, metavar="N", help=f"how many seeds (default: {seeds})"
    )
    parser.add_argument("--steps", type=int, metavar="N", help="most steps in a stage of training")


def check(options: argparse.Namespace) -> None:
    """Refuses, before the work, a folder that could not take its results."""
    out = local_folder(options.out)
    nearest = next(path for path in (out, *out.parents) if path.exists())
    if not nearest.is_dir():
        raise NotADirectoryError(f"--out must be a folder, and {nearest} is a file.")
    if not os.access(nearest, os.W_OK):
        raise PermissionError(f"--out needs to write in {nearest}, and may not.")
    names = [RESULT, REPORT, *_FILES.get(options.command, ())]
    if ending := getattr(options, "figures", None):
        names += _figures(out, _FIGURES[options.command], ending)
    with replacing.writing(out):
        _to_replace(options, out, names)


def publish(
    options: argparse.Namespace,
    result: Result,
    keys: Mapping[str, Any] | None = None,
    *,
    files: Files | None = None,
    printed: object = None,
    libraries: Sequence[str] = (),
    **page: object,
) -> None:
    """Prints a result, and writes it with its report, any figures, and `files`.

    Args:
        keys: Further ones for the JSON.
        printed: What to print in place of the result.
        libraries: Further ones whose versions to record.
        page: Further values for the report's template.
    """
    from pij._plots import html  # Late, as Matplotlib would slow `pij --help`.

    show(str(result if printed is None else printed))
    say("Drawing the report...")
    versions = {"pij": pij.__version__} | {n: version(n) for n in (*_LIBRARIES, *libraries)}
    versions["Python"] = platform.python_version()
    about = {"finding": result.finding, "settings": _settings(options), "versions": versions}
    files = {REPORT: render("report.html", result, **about, **page), **(files or {})}
    for name, figure in result.figures().items() if options.figures else ():
        files[f"figures/{name}.{options.figures}"] = html.picture(figure, options.figures)
    write(options, result.to_dict(quotes=False) | about | dict(keys or {}), files)


def write(options: argparse.Namespace, content: dict[str, Any], files: Files) -> None:
    """Writes `content` as the JSON, and `files`, in place of an earlier result: all or nothing.

    The JSON goes out first and comes in last, so a folder that has one holds a whole result.
    """
    out = local_folder(options.out)
    text = json.dumps(content | {"files": [*files, RESULT]}, indent=2, allow_nan=False)
    files = {**files, RESULT: text}
    try:
        with replacing.writing(out) as draft:
            for name, file in files.items():
                file = file.encode(errors="replace") if isinstance(file, str) else file
                if isinstance(file, bytes):
                    replacing.write(draft / name, file)
                else:
                    pij.save(file, draft / name)
            replacing.commit(out, _to_replace(options, out, [*files]), _entries(draft, [*files]))
    except OSError as error:
        raise OSError(
            f"No result was written to {options.out}: {error.__cause__ or error}"
        ) from None
    say(f"Wrote {options.out / RESULT} and {options.out / REPORT}")


def show(text: str, stream: TextIO | None = None) -> None:
    with contextlib.suppress(OSError):  # A closed pipe must not lose the result.
        print(text, file=stream, flush=True)


def say(message: str) -> None:
    show(message, sys.stderr)


def _to_replace(options: argparse.Namespace, out: Path, names: Sequence[str]) -> list[Path]:
    """The earlier result's entries in `out`. Refuses if writing `names` would lose more."""
    old = [n for n in _entries(out, _earlier(out)) if n.parent.name or not (out / n).is_dir()]
    inputs: list[str | Path] = [getattr(options, key, "") for key in ("file", "model", "encoder")]
    inputs += getattr(options, "embeddings", [])
    at_risk = [out / name for name in (*old, *_entries(out, names)) if (out / name).exists()]
    for given in map(Path, filter(None, inputs)):
        around = [given, *given.resolve().parents] if os.path.exists(given) else []
        if any(path.samefile(entry) for path in around for entry in at_risk):
            raise ValueError(f"The result would replace the input {given}. Use another --out.")
    for name in _entries(out, names):
        if name not in old:
            raise FileExistsError(
                f"{options.out / name} is in the way, and is no part of an earlier result. Move "
                "it, or use another --out."
            )
    if old and not options.overwrite:
        raise FileExistsError(
            f"{options.out} already holds a result. Pass --overwrite, or another --out."
        )
    inner = {name.parts[0] for name in (*old, *map(Path, names))} - {RESULT, REPORT, VALUES}
    inner |= {"figures"} if vars(options).get("figures") else set()
    for path in filter(os.path.lexists, (out / name for name in inner)):
        writable = path.is_dir() and os.access(path, os.W_OK)
        if not writable or path.stat().st_dev != out.stat().st_dev:
            raise OSError(f"{path} must be a folder that pij may write in, on the disk of --out.")
    return old


def _entries(out: Path, names: Sequence[str]) -> list[Path]:
    """Those that exist, as relative paths. A checkpoint stands for what `pij.save` wrote in it."""
    each = [folder.entries(out / n) if n in _SAVED else [out / n] for n in names]
    return [path.relative_to(out) for paths in each for path in paths if os.path.lexists(path)]


def _earlier(out: Path) -> list[str]:
    """The names of an earlier result's files. Its list counts only for what a command can write."""
    try:
        content = json.loads((out / RESULT).read_bytes())
    except (OSError, ValueError):
        content = None
    match content:
        case {"format": int(), "files": list(listed)}:
            own = [name for name in (VALUES, *_SAVED, *_figures(out)) if name in listed]
        case {"format": int(), "finding": _} | {"format": int(), "parity": _}:
            # The first release kept no list, so its files are known by their names and contents.
            named = _figures(out, "|".join(_FIGURES.values()))
            own = [name for name in named if b"Matplotlib" in _start(out / name)]
            if re.match(rb"\w+,held out\b", _start(out / VALUES)):
                own += [VALUES, FOUND]
            elif "descriptions" in content:
                own.append(FOUND)
            if "parity" in content:
                own.append(CHECKPOINT)
        case _:
            own = []
    return [RESULT, REPORT, *own]


def _figures(out: Path, stem: str = ".+", ending: str = "png|svg") -> list[str]:
    """The figures in `out` whose names fit two patterns."""
    names = [f"figures/{path.name}" for path in out.glob("figures/*") if path.is_file()]
    return [name for name in names if re.fullmatch(rf"figures/({stem})\.({ending})", name)]


def _start(file: Path) -> bytes:
    with contextlib.suppress(OSError), file.open("rb") as stream:
        return stream.read(1000)
    return b""


def _settings(options: argparse.Namespace) -> dict[str, Any]:
    """The options that shaped a result. The file's folder is not for whoever gets the report."""
    idle = ("run", "command", "out", "overwrite", "figures", "file")
    given = {k: v for k, v in vars(options).items() if k not in idle and v is not False}
    given["embeddings"] = [path.name for path in given.get("embeddings", ())]
    for key in ("model", "encoder"):
        if given.get(key) and Path(given[key]).is_dir():
            given[key] = Path(given[key]).resolve().name
    return {"file": options.file.name} | {
        name.replace("_", "-"): ", ".join(map(str, value)) if isinstance(value, list) else value
        for name, value in given.items()
        if value not in (None, [])
    }

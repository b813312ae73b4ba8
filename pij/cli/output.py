"""Where a command's results go, and what it says as it works."""

import argparse
import json
import os
import platform
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pij._base.paths import local_folder

RESULT, REPORT, FIGURES = "result.json", "report.html", "figures"
_LIBRARIES = ("pij", "jax", "flax", "optax", "numpy", "pandas", "scikit-learn")


def add_folder(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="folder to write to")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier result")


def add_options(parser: argparse.ArgumentParser, seeds: int) -> None:
    add_folder(parser)
    parser.add_argument(
        "--seeds", type=int, default=seeds, metavar="N", help=f"how many seeds (default: {seeds})"
    )
    parser.add_argument("--steps", type=int, metavar="N", help="most steps in a stage of training")


def check(options: argparse.Namespace, more: Iterable[str] = ()) -> None:
    """Refuses, before the work, a folder that could not take its results."""
    out = options.out
    local_folder(out)
    if not options.overwrite and any((out / name).exists() for name in (RESULT, REPORT, *more)):
        raise FileExistsError(f"{out} already holds a result. Pass --overwrite, or another --out.")
    nearest = next(path for path in (out, *out.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise NotADirectoryError(f"--out must be a folder, and {nearest} is a file.")
    if not os.access(nearest, os.W_OK):
        raise PermissionError(f"--out needs to write in {nearest}, and may not.")


def write(out: Path, result: Mapping[str, Any], report: str) -> None:
    """An interruption leaves each file whole, as it was or as it should be."""
    out.mkdir(parents=True, exist_ok=True)
    contents = {RESULT: json.dumps(result, indent=2, allow_nan=False), REPORT: report}
    for name, content in contents.items():
        (out / f".{name}.part").write_text(content, encoding="utf-8", errors="replace")
    for name in contents:
        (out / f".{name}.part").replace(out / name)
    say(f"Wrote {out / RESULT} and {out / REPORT}")


def write_figures(out: Path, figures: Mapping[str, Any], ending: str) -> None:
    (out / FIGURES).mkdir(parents=True, exist_ok=True)
    for name, figure in figures.items():
        figure.savefig(out / FIGURES / f"{name}.{ending}", dpi=200)


def versions(*more: str) -> dict[str, str]:
    return {name: version(name) for name in (*_LIBRARIES, *more)} | {
        "Python": platform.python_version()
    }


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def _settings(options: argparse.Namespace) -> dict[str, Any]:
    """The options that shaped a result. The file's folder is not for whoever gets the report."""
    idle = ("run", "out", "overwrite", "figures", "file")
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


def publish(
    options: argparse.Namespace,
    result: Any,
    finding: str,
    more: dict[str, Any],
    report: Callable[..., str],
    libraries: Sequence[str] = (),
) -> None:
    """Writes a result with `more` keys, the page that `report` renders, and any figures."""
    about = {
        "finding": finding,
        "settings": _settings(options),
        "versions": versions(*libraries),
    }
    write(options.out, result.to_dict() | about | more, report(**about))
    if options.figures:
        write_figures(options.out, result.figures(), options.figures)

"""The command line that the experiments share."""

import argparse
import hashlib
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from experiments.needs import Needs
from experiments.store import Store

# Of a path only what it holds counts, and a later run may take other parts.
_FREE = ("data", "out", "embeddings", "labels", "parts")


def parser(
    name: str, description: str | None, data: str, seeds: int = 5
) -> argparse.ArgumentParser:
    """With the options of every experiment. `data` says what it needs in that folder."""
    made = argparse.ArgumentParser(prog=f"python -m experiments.{name}", description=description)
    made.add_argument("--data", type=Path, metavar="DIR", help=data)
    made.add_argument("--out", type=Path, required=True, metavar="DIR", help="folder to write to")
    made.add_argument(
        "--preset", choices=("quick", "paper"), default="quick", help="default: quick"
    )
    made.add_argument("--seeds", type=int, default=seeds, help=f"how many seeds (default: {seeds})")
    return made


def store(
    options: argparse.Namespace, data: Iterable[np.ndarray], needs: Needs | None = None
) -> Store:
    """The folder for a run with these options on these arrays, if the machine has room for it."""
    (needs or Needs()).check(options.out)
    digest = hashlib.sha256()
    for array in data:
        digest.update(np.ascontiguousarray(array).data)
    settings = {k: v for k, v in vars(options).items() if k not in _FREE}
    return Store(options.out, settings | {"data": digest.hexdigest()})


def execute(
    parser: argparse.ArgumentParser,
    run: Callable[[argparse.Namespace], str],
    arguments: Sequence[str] | None,
) -> int:
    """Prints the table that `run` returns, or one line about bad input. Gives the exit status."""
    options, name = parser.parse_args(arguments), parser.prog.rpartition(".")[2]
    try:
        print(run(options))
    except (ValueError, OSError, ImportError) as error:
        print(f"{name}: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print(f"{name}: interrupted. Run the same command to resume.", file=sys.stderr)
        return 130
    print(f"Wrote the results in {options.out}")
    return 0

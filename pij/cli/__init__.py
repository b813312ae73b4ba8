"""The `pij` command."""

import argparse
import io
import sys
from collections.abc import Sequence

import pij
from pij.cli import cache, demo, discover, explain, interpret, intervene, output, remove


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A pipe on Windows is not UTF-8.
    parser = argparse.ArgumentParser(
        prog="pij",
        description="Information-theoretic interpretability in JAX.",
        epilog="pij COMMAND --help gives options and examples.",
    )
    parser.add_argument("--version", action="version", version=f"pij {pij.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for module in (interpret, intervene, remove, discover, explain, demo):
        command = commands.add_parser(
            module.__name__.rpartition(".")[2],
            help=module.__doc__,
            description=module.__doc__,
            epilog=module.EXAMPLES,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,  # Or a new option could break a user's script.
        )
        module.configure(command)
    options = parser.parse_args(arguments)
    cache.enable()
    try:
        if not getattr(options, "dry_run", False):
            output.check(options)
        return options.run(options) or 0
    except (ValueError, OSError) as error:
        print(f"pij: {error}", file=sys.stderr)
        return 2
    except MemoryError:
        print("pij: This machine has too little memory for that input.", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("pij: interrupted", file=sys.stderr)
        return 130

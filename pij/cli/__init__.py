"""The `pij` command."""

import argparse
import sys
from collections.abc import Sequence

import pij
from pij.cli import demo


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="pij", description=pij.__doc__)
    parser.add_argument("--version", action="version", version=f"pij {pij.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    demo.configure(commands.add_parser("demo", help=demo.__doc__, description=demo.__doc__))
    options = parser.parse_args(arguments)
    try:
        options.run(options)
    except (ValueError, OSError) as error:
        print(f"pij: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("pij: interrupted", file=sys.stderr)
        return 130
    return 0

"""Markdown tables of figures over seeds."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def spread(values: Any, digits: int = 3) -> str:
    """The mean, and the range if there is one."""
    mean, least, most = (f"{f(values):.{digits}f}" for f in (np.mean, np.min, np.max))
    return mean if least == most else f"{mean} ({least} to {most})"


def percent(shares: Any) -> str:
    """The mean and the sample deviation."""
    values = 100 * np.ravel(shares)
    return f"{values.mean():.1f}" + (f" ± {values.std(ddof=1):.1f}" if len(values) > 1 else "")

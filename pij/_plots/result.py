"""What every result offers: a finding, a table, figures and a report.

Matplotlib, Jinja and pandas are imported late, here and in each result, to keep `import pij` quick.
"""

import abc
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import numpy as np

from pij._base import formatting
from pij._base.doubt import Doubt
from pij._base.paths import local_folder
from pij._base.types import Json

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

FORMAT = 1  # Of the JSON.

Figures = dict[str, "Figure"]
# A quantity's name, what it was measured within, and its figures. Those are an estimate, a number,
# an array [seeds], an array of values and their intervals [seeds, 3], a mapping of such, or None.
Quantity = tuple[str, str, Any]


class Result(abc.ABC):
    """The base of every result. `pij.save` stores any of them."""

    warnings: Sequence[Doubt]

    @property
    @abc.abstractmethod
    def finding(self) -> str:
        """The result in a few plain sentences, with which its report opens."""

    @abc.abstractmethod
    def figures(self) -> Figures:
        """Matplotlib figures by name."""

    @abc.abstractmethod
    def _quantities(self) -> Iterator[Quantity]:
        """What `to_frame` lists."""

    @abc.abstractmethod
    def _lines(self) -> list[str]:
        """What is printed above the warnings."""

    @abc.abstractmethod
    def _page(self) -> dict[str, Any]:
        """The page's `template` and `title`, and the tables that it shows."""

    def to_dict(self, *, quotes: bool = True) -> dict[str, Json]:
        """Plain JSON, without what has an entry for every row. NaN and infinity are null.

        Args:
            quotes: If false, the texts and cells of examples are null, as in `result.json`.
        """
        return {"format": FORMAT} | formatting.plain(self, quotes)

    def to_frame(self) -> "pd.DataFrame":
        """A row for each figure, with the same columns in every result.

        `quantity` is the name of the field. `name` is the concept, partition, task or explanation,
        and `within` the layer, task, decoder or way of replacing; each is "" if there is none.
        `seed` is missing unless the figure is one seed's. `low` and `high` are the 95% interval of
        `value`, or NaN if it has none.
        """
        import pandas as pd

        rows = []
        for quantity, within, figures in self._quantities():
            by_name = figures if isinstance(figures, Mapping) else {"": figures}
            for name, figure in by_name.items():
                seeds = vars(self)["seeds"] if isinstance(figure, np.ndarray) else [None]
                each = () if figure is None else np.reshape(figure, (len(seeds), -1))
                for seed, (value, *ends) in zip(seeds, each, strict=False):
                    rows.append((quantity, name, within, seed, value, *(ends or [math.nan] * 2)))
        types = {"quantity": str, "name": str, "within": str, "seed": "Int64"}
        types |= {"value": float, "low": float, "high": float}
        return pd.DataFrame(rows, columns=[*types]).astype(types)

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Writes the report that the commands write: one page that needs no network."""
        content = render("report.html", self, versions={"pij": version("pij")})
        file = local_folder(path)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content, encoding="utf-8", errors="replace")

    def __repr__(self) -> str:
        sentences = re.sub(r"(?<=[\w)”%]\.) (?=[A-Z“])", "\n", self.finding)
        return "\n".join([sentences, "", *self._lines(), *map(str, self._printed())]).strip("\n")

    def _printed(self) -> Sequence[Doubt]:
        """The warnings that bear on the printed table."""
        return self.warnings

    def _repr_html_(self) -> str:
        return render("notebook.html", self)


def page(result: Result) -> dict[str, Any]:
    """The values that a template has of a result."""
    read = {name: getattr(result, name, ()) for name in ("columns", "notes")}
    return {"result": result, "figures": result.figures()} | read | result._page()


def render(frame: str, result: Result, **more: object) -> str:
    """The result's own template within the template `frame`. A command gives it `more` values."""
    from pij._plots import html

    return html.render(frame, **(page(result) | more))

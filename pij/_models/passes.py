"""Runs of the model over some rows, a batch at a time."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from pij._models.forms import Form
from pij._models.model import Model, Visitor
from pij._models.rows import Rows

Visitors = Callable[[np.ndarray], Mapping[str, Visitor]]  # For a batch's places among the rows.


@dataclasses.dataclass(frozen=True)
class Passes:
    """A model and its inputs.

    Attributes:
        bar: A progress bar, which counts the rows that go through the model.
    """

    model: Model
    x: Rows
    bar: Any

    def on(self, x: Rows) -> "Passes":
        return dataclasses.replace(self, x=x)

    def say(self, doing: str) -> None:
        self.bar.set_description_str(doing)

    def batches(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        return self.x.batches(rows, self.model.options.batch)

    def once(self, rows: np.ndarray, visitors: Mapping[str, Visitor]) -> np.ndarray:
        self.bar.update(len(rows))
        return self.model.logits(self.x, rows, visitors)

    def logits(self, rows: np.ndarray, visitors: Visitors = lambda _: {}) -> np.ndarray:
        batches = list(self.batches(rows))
        logits = np.concatenate([self.once(rows[places], visitors(places)) for places in batches])
        return logits[np.argsort(np.concatenate(batches))]

    def capture(
        self, rows: np.ndarray, layers: Sequence[str]
    ) -> tuple[dict[str, np.ndarray], np.ndarray | None]:
        """Those layers' outputs for one batch, and its mask."""
        outputs: dict[str, np.ndarray] = {}

        def keep(name: str, values: np.ndarray, _: np.ndarray | None) -> None:
            outputs[name] = values.copy()

        self.once(rows, {name: partial(keep, name) for name in layers})
        return outputs, self.x.batch(rows)[1]

    def summaries(
        self,
        rows: np.ndarray,
        forms: Mapping[str, Form],
        also: Mapping[str, Callable[..., None]] | None = None,
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The logits and each layer's pooled output. `also` is called with each whole output."""
        kept = {name: np.empty((len(rows), form.width), np.float32) for name, form in forms.items()}

        def keep(name: str, places: np.ndarray, values: np.ndarray, mask: Any) -> None:
            if not forms[name].fits(values):
                raise ValueError(
                    f"The output of layer '{name}' changes its shape between batches, and is not "
                    "[rows, tokens, width]. Choose another layer."
                )
            kept[name][places] = forms[name].summarise(values, mask)
            if also and name in also:
                also[name](places, values, mask)

        return self.logits(rows, lambda at: {name: partial(keep, name, at) for name in forms}), kept

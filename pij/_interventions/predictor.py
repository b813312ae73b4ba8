"""What a result keeps of its study, with which it can change a concept in new rows."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from pij._inputs.column import MISSING
from pij._inputs.intake import check_aligned
from pij._inputs.sheet import Sheet, listed, tidy
from pij._interventions import edits, labels
from pij._interventions.coding import Coding
from pij._interventions.concepts import Concept, Design, encode, with_one
from pij._interventions.effects import COLUMN, EDIT, Edit
from pij._interventions.live import Live
from pij._interventions.matching import Change, QuantileMap
from pij._interventions.probes import Imputer
from pij._interventions.study import as_features
from pij._interventions.swaps import Swap
from pij._models import adapt, checking, frames, options
from pij._models.model import Model, Visitor
from pij._models.options import Options
from pij._models.outputs import SCORE, Head
from pij._models.passes import Form, Passes


@dataclasses.dataclass(frozen=True, eq=False)
class Route:
    """How one concept is changed.

    Attributes:
        identified: Whether the labels can tell its effect apart from the others'.
        examples: Each value of a category, as the user wrote it.
        swap: In the source layer, if `flips` rests on it.
        layers: Each that was asked for -> its swap, or None if that failed.
        coding: Its columns of x, unless it is just the column of its name.
    """

    evidence: str
    identified: bool
    examples: list[Any]
    swap: Swap | None
    layers: dict[str, Swap | None]
    coding: Coding | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Predictor:
    """All that was fitted. `form` is the imputer's layer's. Model, edit and rows are not stored.

    Where every concept can be edited, nothing is fitted. Effects of format 1 have no `head`.
    """

    options: Options
    concepts: tuple[Concept, ...]
    routes: tuple[Route, ...]
    source: str | None
    design: Design | None
    imputer: Imputer | None
    form: Form | None
    quantiles: QuantileMap | None
    head: Head | None = None
    model: Model | None = None
    edit: Edit | None = None
    live: Live | None = None

    def using(self, model: Any, edit: Edit | None, tokenizer: Any, transform: Any) -> "Predictor":
        changed = dataclasses.replace(self.options, transform=transform)
        adapted = adapt.adapt(model, changed, tokenizer)
        return dataclasses.replace(self, model=adapted, edit=edit)

    def place_of(self, name: str) -> int:
        names = [concept.name for concept in self.concepts]
        if tidy(name) not in names:
            raise ValueError(f"There is no concept {name!r}. There are {listed(names)}.")
        return names.index(tidy(name))

    def value_of(self, concept: Concept, cell: Any) -> float:
        if np.isnan(value := labels.as_before(concept, cell, 1)[0]):
            raise ValueError(f"{cell!r} is no value of '{concept.name}'.")
        return float(value)

    def predict(
        self,
        x: Any,
        concepts: Any,
        name: str,
        values: Any,
        layer: str | None,
        mask: Any,
        next_tokens: Any,
    ) -> np.ndarray:
        place = self.place_of(name)
        route, concept = self.routes[place], self.concepts[place]
        if layer is not None and layer not in route.layers:
            there = f"It was in {listed([*route.layers])}." if route.layers else "Leave out layer=."
            raise ValueError(f"'{name}' was not swapped from labels in layer {layer!r}. {there}")
        if self.model is None or (route.evidence == EDIT and self.edit is None):
            edit = ", edit=edit" if route.evidence == EDIT else ""
            raise ValueError(f"A loaded result has no code. Call .with_model(model{edit}) first.")
        check_aligned(x=x, concepts=concepts, values=values)
        model = self.model
        if next_tokens is not None:
            model = model.answering(options.checked(next_tokens=next_tokens).next_tokens)
        rows = model.rows(x, mask)
        known = labels.all_as_before(self.concepts, concepts, rows.count)
        target = labels.as_before(concept, values, rows.count)
        measured = route.evidence in (EDIT, COLUMN)
        what, needed = "values", target
        if not measured and not np.isnan(target).any():
            what, needed = "concepts", known[:, place]
        if len(gaps := np.flatnonzero(np.isnan(needed))):
            raise ValueError(f"In {what}, '{name}' is missing in row {gaps[0]:,}. Fill it in.")
        every = np.arange(rows.count)
        model.settle(rows, every, None if self.head is None else self.head.names)
        checking.check_model(model, rows, every)
        with tqdm(desc="Predicting", unit="row", leave=False, disable=None) as bar:
            passes = Passes(model, rows, bar)
            head = self.head or Head.of(passes.answers(every), model.declared, model.options)
            passes = dataclasses.replace(passes, head=head)
            if measured:
                return head.shown(self._edited(passes, place, values, target, mask))
            return head.shown(self._estimated(passes, head, place, known, target, layer))

    def _as_given(self, place: int, values: Any, target: np.ndarray) -> np.ndarray:
        """New values as the model's own input spells them."""
        labels, examples = self.concepts[place].labels, self.routes[place].examples
        if labels:
            return np.array(examples, object if MISSING in labels else None)[target.astype(int)]
        spelt = np.broadcast_to(np.asarray(values).ravel(), len(target))
        return target if spelt.dtype.kind in "fiub" else spelt

    def _edited(
        self, passes: Passes, place: int, values: Any, target: np.ndarray, mask: Any
    ) -> np.ndarray:
        concept, route, x = self.concepts[place], self.routes[place], passes.x
        given, columns = self._as_given(place, values, target), frames.columns(x.x)
        if route.evidence == EDIT and self.edit is not None:
            edited = edits.by_function(passes.model, x, mask, self.edit, concept.name, given)
        elif not columns or (route.coding and not {*route.coding.labels} <= {*columns}):
            raise ValueError(
                f"'{concept.name}' was edited in a column, which this x does not have."
            )
        elif route.coding is None:
            sheet = Sheet.of(columns.items())
            label = [*columns][list(sheet.cells).index(sheet.find(concept.name))]
            edited = passes.model.rows(frames.with_columns(x.x, {label: pd.Series(given)}), mask)
        elif route.coding.values[0] <= target.min() and target.max() <= route.coding.values[-1]:
            edited = passes.model.rows(route.coding(x.x, target), mask)
        else:
            ends = " to ".join(map(concept.say, route.coding.values[[0, -1]]))
            raise ValueError(f"How x codes '{concept.name}' is known only from {ends}.")
        if edited is None:
            raise ValueError(f"edit gave None for '{concept.name}', which it could edit before.")
        return passes.on(edited).answers(np.arange(x.count))[:, SCORE]

    def _estimated(
        self,
        passes: Passes,
        head: Head,
        place: int,
        known: np.ndarray,
        target: np.ndarray,
        layer: str | None,
    ) -> np.ndarray:
        route, rows = self.routes[place], np.arange(len(known))
        swap, where = (route.swap, self.source) if layer is None else (route.layers[layer], layer)
        if not route.identified or (layer is not None and swap is None):
            return np.full((len(rows), len(head.names)), np.nan)
        assert self.design and self.imputer and self.quantiles
        blocks = encode(self.concepts, known)
        if swap is None or np.isnan(known).any():
            probed = self.imputer.layer
            read = {} if probed is None or self.form is None else {probed: self.form}
            answers, summaries = passes.summaries(rows, read)
            features = next(iter(summaries.values()), as_features(head, answers))
            blocks = self.imputer(self.concepts, blocks, features)
        after = with_one(blocks, place, self.concepts[place].encode(target))
        change = Change(known[:, place], target, *map(self.design.matrix, (blocks, after)))
        if swap is None or where is None:
            return self.quantiles(answers[:, SCORE], change)

        def visitors(places: np.ndarray) -> dict[str, Visitor]:
            return {where: lambda values, mask: swap(values, mask, change.take(places))}

        return passes.answers(rows, visitors)[:, SCORE]

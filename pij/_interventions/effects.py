"""The result of `pij.intervene`."""

import dataclasses
import functools
import math
import numbers
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from pij._base import formatting
from pij._base.doubt import Doubt
from pij._base.estimate import Estimate
from pij._base.types import Json
from pij._interventions import sentences, where
from pij._interventions.counterfactuals import FEW_FLIPS, Counterfactuals
from pij._interventions.signed import Direction, Fitted, Gap, Signed, Subgroup, Worst
from pij._interventions.sites import Circuit, Site, Subspace
from pij._models.options import NUMBERS
from pij._models.outputs import CLASSES, DECIDED
from pij._plots.result import Figures, Quantity, Result
from pij._readings.reliance import CANNOT_TELL, USED

if TYPE_CHECKING:
    from matplotlib.figure import Figure

EDIT, PAIRS, COLUMN, LABELS = "edit", "pairs", "column", "labels"

Edit = Callable[..., Any]


@dataclasses.dataclass(frozen=True)
class Check:
    """How a swap that was estimated from labels held up.

    A donor is a real row that has the new value, and the same other labels.

    Attributes:
        swap: "shift", "tint", "focus" or "match": the one that readers found most exact.
        witness: The layer in which the concepts were read afterwards ("" for the input); None if
            this one could be read in none.
        changed: How far the concept moved there, where donors move it by 1.
        kept: How well the least stable other concept stayed. 1 is whole, and 0 is its opposite.
        gap: By what share the decisions differ from those of the donors.
        random: The flips from a change of the same size in a random direction.
        whole: The flips with the whole layer taken from a donor, which changes "else" too.
        failure: Why the swap was refused; None if it passed.
        dependence: The share of the output's variance that is shown to rest on the old value still.
            NaN if the probes had refused the swap.
    """

    swap: str
    witness: str | None
    changed: float
    kept: float
    gap: float
    random: Estimate
    whole: Estimate
    failure: str | None
    dependence: float = math.nan


@dataclasses.dataclass(frozen=True)
class Patch:
    """The effect of taking one token of a layer from the edited input.

    Attributes:
        position: Its name; or its number among the real tokens, from 0, where the last is -1.
        token: The commonest there, if x was text, with "…" after it if there are others.
    """

    position: int | str
    token: str | None
    flips: Estimate
    nats: Estimate


@dataclasses.dataclass(frozen=True)
class LayerEffects:
    """One layer. Each attribute maps the concepts' names to a figure.

    Attributes:
        flips, nats: As in `Effects`, for a change made in this layer alone.
        held: The nats of the concept that a linear reader finds here, so a lower bound.
        checks: For each concept that was swapped from labels alone.
        positions: For each that was patched in a layer of tokens.
        subspaces: For each that has edits or pairs, if `rank` was given.
    """

    flips: dict[str, Estimate]
    nats: dict[str, Estimate]
    held: dict[str, Estimate]
    checks: dict[str, Check]
    positions: dict[str, list[Patch]]
    subspaces: dict[str, Subspace] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True, eq=False)
class Changed:
    """A row whose output moves much when one concept changes.

    Attributes:
        row: Of x.
        values: The concept's, before and after.
        decisions: The model's, before and after; or its numbers.
        probabilities: Of the first of those decisions, before and after.
        nats: The divergence between the two outputs.
        text, edited: The input and its edit, where they are texts.
    """

    row: int
    values: tuple[str, str]
    decisions: tuple[str, str]
    probabilities: tuple[float, float]
    nats: float
    text: str | None = dataclasses.field(metadata=formatting.QUOTE)
    edited: str | None = dataclasses.field(metadata=formatting.QUOTE)
    _picture: np.ndarray | None = dataclasses.field(repr=False)
    _size: float = dataclasses.field(default=0.0, repr=False)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Effects(Signed, Result):
    """What a model does when one concept changes and the rest is held.

    Attributes:
        flips: Concept -> the share of decisions that change when it takes another of its values.
            For numbers, the share that move by over a tenth of their standard deviation.
        nats: Concept -> the mean Jensen-Shannon divergence between the outputs before and after,
            from 0 to 0.693. Numbers have none.
        verdicts: Concept -> "unused" if it is shown to be small in four ways. Between any two
            values, under 5% of the decisions flip, no class's rate changes by a tenth of itself,
            and no score shifts by a tenth of its deviation; and no subgroup is found in which
            significantly more flip. It is "used" if it is shown to pass one of those limits, or to
            flip over 1%. Otherwise it is "cannot tell".
        directions: Concept -> its largest signed effect, a `Direction`.
        worst: Concept -> the subgroup in which most decisions flip, a `Worst`; or None.
        proxies: Each category that is an unused column of a frame, or none of its columns, and
            whose groups the model yet treats differently -> their `Gap`.
        by: A column of `by=` -> each of its values -> these figures within that `Subgroup`.
        evidence: Concept -> "edit", "pairs" or "column" if it was measured, and "labels" if it
            was estimated.
        methods: Concept -> how its figures were found, in a few words.
        assumptions: What the estimated figures take for granted. Empty if all were measured.
        checks: Concept -> the `Check` of the swap that was tried for its `flips`.
        layers: Name -> its `LayerEffects`, in the order in which they run.
        sites: Each concept with edits or pairs -> every `Site`, from the largest share.
        circuits: Concept -> a `Circuit` of its sites, if they were screened.
        examples: Concept -> the rows with the largest effect.
        outputs: "classes", "labels" or "numbers".
        classes: The names of those.
        rows: How many were studied.
        columns: Concept -> how its labels were understood.
        warnings: Reasons to doubt it.
    """

    flips: dict[str, Estimate]
    nats: dict[str, Estimate]
    verdicts: dict[str, str]
    evidence: dict[str, str]
    methods: dict[str, str]
    assumptions: list[str]
    checks: dict[str, Check]
    layers: dict[str, LayerEffects]
    examples: dict[str, list[Changed]]
    classes: list[str]
    rows: int
    columns: dict[str, str]
    warnings: list[Doubt]
    _predictor: Fitted
    outputs: str = CLASSES
    directions: dict[str, Direction] = dataclasses.field(default_factory=dict)
    worst: dict[str, Worst | None] = dataclasses.field(default_factory=dict)
    proxies: dict[str, Gap] = dataclasses.field(default_factory=dict)
    sites: dict[str, list[Site]] = dataclasses.field(default_factory=dict)
    circuits: dict[str, Circuit] = dataclasses.field(default_factory=dict)
    _tables: Mapping[str, Counterfactuals] = dataclasses.field(default_factory=dict)
    _subgroups: Mapping[str, tuple[Any, np.ndarray]] = dataclasses.field(default_factory=dict)
    _unsure: tuple[str, ...] = ()
    _digests: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def by(self) -> dict[str, dict[Any, Subgroup]]:
        def within(among: np.ndarray) -> Subgroup:
            tables = {name: one.take(among[one.rows]) for name, one in self._tables.items()}
            return Subgroup(tables, self._predictor, self._unsure, self.verdicts, among)

        return {
            name: {key: within(codes == code) for code, key in enumerate(keys)}
            for name, (keys, codes) in self._subgroups.items()
        }

    def require(self, limits: Mapping[str, float] | None = None, /, **more: float) -> None:
        """Raises `AssertionError` unless each concept's flips are shown to be under its limit.

        That is so if all of their interval is, and the data can tell. Give names with spaces in a
        mapping.
        """
        unmet: list[str] = []
        if not (wanted := dict(limits or {}) | more):
            raise ValueError("Name a concept and its limit, as in require(sex=0.01).")
        for given, limit in wanted.items():
            name = self._predictor.concepts[self._predictor.place_of(given)].name
            if not (isinstance(limit, numbers.Real) and 0 < limit <= 1):
                raise ValueError(
                    f"The limit of '{name}' must be a share from 0 to 1, not {limit!r}."
                )
            if name in self._unsure or not self.flips[name].high < limit:
                shown = "unsupported" if name in self._unsure else self.flips[name]
                unmet.append(f"The flips of '{name}' are {shown}, and not shown under {limit:g}.")
        if unmet:
            raise AssertionError(" ".join(unmet))

    def predict(
        self,
        x: Any,
        concepts: Any,
        name: str,
        values: Any,
        *,
        layer: str | None = None,
        mask: Any = None,
        next_tokens: Any = None,
    ) -> np.ndarray:
        """The probabilities or numbers [rows, outputs] that the model would give for `values`.

        It takes the way that gave `flips`. With `pairs` that is no way for new rows, so it
        estimates from the outputs. Where the data cannot tell, the probabilities are NaN.

        Args:
            x, mask: Any rows that the model takes.
            concepts: Their labels. Those of the other concepts may be missing.
            name: Of the concept to change.
            values: Its new value for each row, or one for all.
            layer: Swap it in this layer, which must be one of `layers`.
            next_tokens: The answers of these rows, if they differ by row.
        """
        return self._predictor.predict(x, concepts, name, values, layer, mask, next_tokens)

    def with_model(
        self, model: Any, *, edit: Edit | None = None, tokenizer: Any = None, transform: Any = None
    ) -> "Effects":
        """A copy that can `predict` again after `pij.load`, which stores no model and no code."""
        predictor = self._predictor.using(model, edit, tokenizer, transform)
        return dataclasses.replace(self, _predictor=predictor)

    @property
    def finding(self) -> str:
        subspaces = {layer: one.subspaces for layer, one in self.layers.items()}
        sites = where.said(self.sites, self.circuits, subspaces)
        return " ".join([sentences.finding(self), *self._wronged(), *sites])

    def _wronged(self) -> Iterator[str]:
        """A named subgroup in which a concept flips many decisions, if no other figure shows it."""
        parts = {f"{n} is {key}": one for n, each in self.by.items() for key, one in each.items()}
        for name, flips in self.flips.items():
            if self.verdicts[name] == USED and flips.value < FEW_FLIPS and not self.worst.get(name):
                lows = {
                    w: p.flips[name].low for w, p in parts.items() if p.flips[name].low > FEW_FLIPS
                }
                if lows:
                    part = parts[words := max(lows, key=lows.__getitem__)]
                    figures = part.rows, part.flips[name], self.outputs
                    yield sentences.of_subgroup(name, words, *figures) + "."

    def _parts(self) -> Iterator[tuple[str, Subgroup]]:
        for name, each in self.by.items():
            yield from ((f"{name}: {key}", subgroup) for key, subgroup in each.items())

    def _signed(self, part: Signed) -> dict[str, Estimate]:
        """Each concept's `directions`, in all the rows or in a subgroup."""
        found = {}
        for name, direction in self.directions.items():
            table, (first, second, output) = part._tables[name], direction._places
            found[name] = table.difference(table.between(first, second), DECIDED, output)
        return {n: one.difference for n, one in self.directions.items()} if part is self else found

    def _curves(self) -> dict[str, dict[Any, Estimate]]:
        """Those of the concepts with over two values, for the label of their direction."""
        many = [name for name in self.directions if len(self._tables[name].values) > 2]
        return {name: self.curve(name, label=self.directions[name].label) for name in many}

    def to_dict(self, *, quotes: bool = True) -> dict[str, Json]:
        by = {
            name: {
                str(key): {"rows": one.rows, "verdicts": one.verdicts, "flips": one.flips}
                | {"nats": one.nats, "differences": self._signed(one)}
                for key, one in each.items()
            }
            for name, each in self.by.items()
        }
        curves = {n: {str(k): v for k, v in one.items()} for n, one in self._curves().items()}
        return super().to_dict(quotes=quotes) | formatting.plain({"by": by, "curves": curves})

    def figures(self) -> Figures:
        """Matplotlib figures: "signs", "effects", "layers", and some for each concept.

        Those are "curve 1", "positions 1", "heads 1", "sites 1" and so on.
        """
        from pij._plots import charts

        drawn, curves, places = {}, self._curves(), {n: i for i, n in enumerate(self.flips, 1)}
        if self.directions:
            parts = {"all rows": self, **dict(self._parts())}
            each = {title: self._signed(part) for title, part in parts.items()}
            panels = {
                f"{name}: {sentences.change(one)}": (
                    sentences.outcome(self.outputs, one.label, self.classes),
                    {title: own[name] for title, own in each.items()},
                )
                for name, one in self.directions.items()
            }
            drawn["signs"] = charts.signs(panels)
        sizes = {"share that flips": self.flips}
        sizes |= {} if self.outputs == NUMBERS else {"nats": self.nats}
        drawn["effects"] = charts.intervals(sizes, self.verdicts)
        for name, curve in curves.items():
            outcome = sentences.outcome(self.outputs, self.directions[name].label, self.classes)
            drawn[f"curve {places[name]}"] = charts.by_value(name, curve, outcome)
        if self.layers:
            held = {name: layer.held for name, layer in self.layers.items()}
            flips = {name: layer.flips for name, layer in self.layers.items()}
            drawn["layers"] = charts.held_and_used(held, flips)
        for number, name in enumerate(self.flips, 1):
            patches = {
                n: one.positions[name] for n, one in self.layers.items() if name in one.positions
            }
            if patches:
                by_token = {n: {_where(p): p.flips for p in each} for n, each in patches.items()}
                drawn[f"positions {number}"] = charts.by_token(name, by_token)
            if not self.layers:
                drawn |= {f"{n} {number}": f for n, f in where.figures(name, self.sites).items()}
        return drawn

    def _quantities(self) -> Iterator[Quantity]:
        yield "flips", "", self.flips
        yield "nats", "", self.nats
        for name, direction in self.directions.items():
            yield "difference", sentences.change(direction), {name: direction.difference}
        for name, curve in self._curves().items():
            yield from (("curve", str(value), {name: one}) for value, one in curve.items())
        for name, worst in self.worst.items():
            if worst is not None:
                yield "flips", worst.rule, {name: worst.flips}
        for title, part in self._parts():
            yield "flips", title, part.flips
            for name, difference in self._signed(part).items():
                within = f"{title}, {sentences.change(self.directions[name])}"
                yield "difference", within, {name: difference}
        for layer, one in self.layers.items():
            for field in ("flips", "nats", "held"):
                yield field, layer, getattr(one, field)
            for name, patches in one.positions.items():
                for patch in patches:
                    yield "flips", f"{layer}, position {patch.position}", {name: patch.flips}
                    yield "nats", f"{layer}, position {patch.position}", {name: patch.nats}
            for field in ("share", "control", "agreement"):
                each = {name: getattr(own, field) for name, own in one.subspaces.items()}
                yield field, f"{layer}, subspace", each
        for name, sites in self.sites.items():
            for site in sites:
                yield "share" if site.exact else "screened share", site.name, {name: site.share}
        yield "share", "circuit", {name: one.share for name, one in self.circuits.items()}

    def _pictures(self, name: str) -> "Figure | None":
        from pij._plots import charts

        pictures = [one._picture for one in self.examples[name] if one._picture is not None]
        return charts.images({"": np.stack(pictures)}) if pictures else None

    def _cells(self) -> list[list[str]]:
        sizes: dict[str, Any] = {"verdict": self.verdicts, "flips": self.flips}
        sizes |= {} if self.outputs == NUMBERS else {"nats": self.nats}
        sizes["found by"] = self.methods
        lines = [[name, *(str(each[name]) for each in sizes.values())] for name in self.flips]
        return [["", *sizes], *lines]

    def _sign_cells(self) -> list[list[str]]:
        lines = [["", "from → to", "of", "difference", "in logits"]]
        for name, one in self.directions.items():
            lines.append(
                [name, sentences.change(one), one.label, str(one.difference), str(one.score)]
            )
        if self.outputs == NUMBERS:
            return [line[:2] + line[2 if len(self.classes) > 1 else 3 : 4] for line in lines]
        return lines

    def _subgroup_cells(self, name: str) -> list[list[str]]:
        if name not in self.directions:
            return []
        lines = [
            [f"{name}, where", "rows", "verdict", "flips", sentences.change(self.directions[name])]
        ]
        for title, one in self._parts():
            figures = one.verdicts[name], one.flips[name], self._signed(one)[name]
            lines.append([title, f"{one.rows:,}", *map(str, figures)])
        return lines if len(lines) > 1 else []

    def _layer_cells(self, name: str) -> list[list[str]]:
        lines = [
            [layer, str(one.held[name]), _told(one.flips[name]), _told(one.nats[name])]
            for layer, one in self.layers.items()
        ]
        return [[f"{name}, in layer", "held, at least", "flips", "nats"], *lines]

    def _check_cells(self, name: str) -> list[list[str]]:
        checks = {layer: one.checks.get(name) for layer, one in self.layers.items()}
        lines = [
            [
                layer,
                check.swap,
                *(_figure(each) for each in (check.changed, check.kept, check.gap)),
                *(_figure(each.value) for each in (check.random, check.whole)),
                _figure(check.dependence),
                "failed" if check.failure else "passed",
            ]
            for layer, check in ({"overall": self.checks.get(name)} | checks).items()
            if check is not None
        ]
        return [["", "swap", "changed", "kept", "gap", "random", "whole", "dependence", ""], *lines]

    def _answer_cells(self) -> list[list[str]]:
        lines = [["", "verdict", "flips", "from → to", "difference"]]
        for name, flips in self.flips.items():
            one = self.directions.get(name)
            signed = ["", ""] if one is None else [sentences.change(one), str(one.difference)]
            if one is not None and len(self.classes) > 1 + (self.outputs == CLASSES):
                signed[1] += f" for “{formatting.cell(one.label, 20)}”"
            lines.append([name, self.verdicts[name], str(flips), *signed])
        return lines

    def _lines(self) -> list[str]:
        return [formatting.aligned(self._answer_cells()), self._note()]

    def _note(self) -> str:
        """As `signed.direction` chooses, a number's ends are left out unless they are in pairs."""
        numbers = {one.name for one in self._predictor.concepts if one.labels is None}
        trimmed = any(self.evidence[name] != PAIRS for name in numbers & {*self.directions})
        return sentences.note(self.outputs, self.classes, trimmed)

    def details(self) -> str:
        """Every table as text: the methods, subgroups, layers, sites and subspaces."""
        tables = [self._cells(), self._sign_cells(), *map(self._subgroup_cells, self.flips)]
        tables += [self._layer_cells(name) for name in self.flips if self.layers]
        tables += [where.cells(name, sites) for name, sites in self.sites.items()]
        tables += [self._subspace_cells(name) for name in self.flips]
        parts = [formatting.aligned(cells) for cells in tables if len(cells) > 1]
        said = [*sentences.for_whom(self), *(f"assumes: {one}" for one in self.assumptions)]
        return "\n\n".join([*parts, "\n".join(said)]).rstrip()

    def _subspace_cells(self, name: str) -> list[list[str]]:
        each = {n: one.subspaces[name] for n, one in self.layers.items() if name in one.subspaces}
        return where.subspace_cells(name, each)

    def _page(self) -> dict[str, Any]:
        return {
            "template": "effects.html",
            "title": "What does the model do when a concept changes?",
            "answer": self._answer_cells(),
            "table": self._cells(),
            "note": self._note(),
            "sites": {name: where.cells(name, sites) for name, sites in self.sites.items()},
            "subspaces": {name: self._subspace_cells(name) for name in self.flips},
            "signs": self._sign_cells(),
            "gaps": {name: gap._cells() for name, gap in self.proxies.items()},
            "subgroups": {name: self._subgroup_cells(name) for name in self.examples},
            "layers": {name: self._layer_cells(name) for name in self.examples},
            "checks": {name: self._check_cells(name) for name in self.examples},
            "pictures": {name: self._pictures(name) for name in self.examples},
        }


def _told(estimate: Estimate) -> str:
    return CANNOT_TELL if math.isnan(estimate.value) else str(estimate)


def _figure(value: float) -> str:
    return "" if math.isnan(value) else f"{value:z.2f}"


def _where(patch: Patch) -> str:
    place = "last" if patch.position == -1 else str(patch.position)
    return f"{patch.token} ({place})" if patch.token else place

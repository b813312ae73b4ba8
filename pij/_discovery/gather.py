"""The stages of a discovery in order (search, confirm, describe), and what it keeps."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pij._base.doubt import Doubt
from pij._base.sampling import spread_over
from pij._base.types import Stored
from pij._discovery import concepts, confirm, describing, slices, source, warnings
from pij._discovery.arguments import Given
from pij._discovery.blocks import Categories, Numbers, Regions, Vectors, Words
from pij._discovery.concepts import Concept
from pij._discovery.confirm import Study
from pij._discovery.embedding import NONE, Embedded, Tools
from pij._discovery.features import NUMBER, Features, Reader, Term
from pij._discovery.result import Description, Discovery, Found, Slice, Typical
from pij._discovery.source import REST, Reading, Seen, Source
from pij._inputs.examples import check_rows
from pij._inputs.scaling import Scaling

_LAYER_WIDTH, _ASSIGNED_ROWS = 4096, 4096


def gather(
    given: Given, x: Any, tools: Tools, mask: Any, seed: int, matches: Mapping[str, np.ndarray]
) -> Discovery:
    """x is the rest as it was given, and `matches` are further candidates."""
    seen, count = given.seen.get(REST), len(given.targets[0].data)
    layer = Embedded(REST, None, tools.layer, None)
    rows = confirm.sample(given, seen.width if seen else _LAYER_WIDTH, seed)
    plan = source.plan(seen, rows, tools) if seen else Source((), (layer,))
    length, readings = plan.parse(seen.columns.sheet if seen else x, tools, mask)
    check_rows("'rest'", length, f"'{given.targets[0].name}'", count)
    plan, features = plan.fitted([read(rows) for read in readings])
    study = Study.of(given, rows, features.values[:, features.dense], seed)
    named, labels = (_plain(given.seen.get(part), rows) for part in ("concepts", "candidates"))
    offered, components, trainer = concepts.find(study, features, named)
    proofs = study.confirmed([one.values for one in offered])
    places = sorted(proofs, key=lambda i: -round(sum(n.value for n in proofs[i][0].values()), 9))
    # None has a named concept's name, so that one discovery's concepts can be given to the next.
    names = (f"found {i}" for i in itertools.count(1) if f"found {i}" not in given.accounts)

    shown = given.seen.get("describe", seen)
    words = features if shown is seen else _plain(shown, rows)
    phrases = [Term(i, NUMBER, name, name) for i, name in enumerate(matches)]
    scores = np.reshape([*matches.values()], (-1, count)).T[rows]
    candidates = [labels, Features(scores, np.arange(0), phrases)]
    kept, details, sentences, doubts = {}, {}, {}, list[Doubt]()
    for name, place in zip(names, places, strict=False):
        concept = offered[place]
        attempt, tried = describing.describe(study, words, candidates, concept.values)
        if attempt.is_absence:
            concept = concept.flipped()
            attempt, tried = describing.describe(study, words, candidates, concept.values)
        said, shares = attempt.description, (np.bincount(concept.values) / len(rows)).tolist()
        examples = _examples(study, concept, shown, said.sentence)
        restates = warnings.restated(study, trainer, concept, proofs[place][0], attempt.has_words)
        kept[name] = concept, attempt
        details[name] = Found(concept.kind, shares, *proofs[place], restates, said, tried, examples)
        sentences[name] = (f"It restates '{restates}'. " if restates else "") + said.sentence
        if attempt.has_words and (twins := attempt.twins()):
            doubts.append(warnings.of_twins(name, twins))

    values = {name: concept.values for name, (concept, _) in kept.items()}
    missing, left, chance = study.missing([*values.values()], components)
    doubts += warnings.of_concepts(study, details, values)
    doubts += warnings.of_search(missing, left, chance, (len(offered), len(kept)))
    doubts += warnings.of_encoders(sum(encoder.cut for encoder in tools.loaded.values()))
    assigner = Assigner(plan, tuple(concept.reader for concept, _ in kept.values()), tools)
    every, others = np.zeros((len(kept), count), np.int64), np.setdiff1d(np.arange(count), rows)
    every[:, rows] = np.reshape([*values.values()], (-1, len(rows)))
    every[:, others] = assigner.read(readings, others)
    searched, held = (np.isin(np.arange(count), rows[side]) for side in (study.search, study.held))
    failing = slices.find(study, kept, features, named, words)
    figures = dict(zip(kept, every, strict=True)), sentences, details, missing, left, searched, held
    return Discovery(*figures, given.accounts, [*doubts, *given.doubts], assigner, failing)


def _plain(seen: Seen | None, rows: np.ndarray) -> Features:
    """With no encoder, as only features that have names can describe."""
    if seen is None or not seen.width:
        return Features(np.zeros((len(rows), 0), "f"), np.arange(0), [])
    plan = source.plan(seen, rows, Tools(NONE))
    return plan.fitted([read(rows) for read in plan.parse(seen.columns.sheet, Tools(), None)[1]])[1]


def _examples(study: Study, concept: Concept, seen: Seen | None, said: str) -> list[Typical]:
    """From the clearer half of each value's held-out rows."""
    found, values, margins = [], concept.values[study.held], concept.margins[study.held]
    for value in np.unique(values).tolist():
        clear = (values == value) & (margins >= np.median(margins[values == value]))
        shown = spread_over(
            study.rows[study.held[clear]], 8 if seen and seen.images else 3
        ).tolist()
        found += [
            seen.example(r, value, said) if seen else Typical(r, value, None, None) for r in shown
        ]
    return found


@dataclasses.dataclass(frozen=True, eq=False)
class Assigner:
    """Gives the found concepts for any rows. `tools` are not stored."""

    source: Source
    readers: tuple[Reader, ...]
    tools: Tools = dataclasses.field(default_factory=Tools)

    def assign(self, rest: Any, mask: Any, **given: Any) -> np.ndarray:
        tools = dataclasses.replace(self.tools, **{k: v for k, v in given.items() if v is not None})
        count, readings = self.source.parse(rest, tools, mask)
        return self.read(readings, np.arange(count))

    def read(self, readings: Sequence[Reading], rows: np.ndarray) -> np.ndarray:
        """The values [concepts, rows]. No encoder is run unless a concept reads its vectors."""
        values = np.zeros((len(self.readers), len(rows)), np.int64)
        named = sum(len(block.terms()) for block in self.source.blocks)
        if all(reader.places.max() < named for reader in self.readers):
            readings = readings[: len(self.source.blocks)]
        for first in range(0, len(rows) if self.readers else 0, _ASSIGNED_ROWS):
            some = slice(first, first + _ASSIGNED_ROWS)
            x = self.source.joined([read(rows[some]) for read in readings])
            values[:, some] = [reader.read(reader.scores(x)) for reader in self.readers]
        return values


# As in `_storage/tags.py`, these names are the format of a saved discovery.
TAGS = {
    "Discovery": Stored(
        Discovery,
        "concepts descriptions details missing left searched held_out columns warnings "
        "assigner=_assigner slices",
    ),
    "Found": Stored(Found, "kind shares nats p_value restates description matches examples"),
    "Description": Stored(Description, "sentence agreement removes"),
    "Slice": Stored(Slice, "sentence rows inside outside"),
    "Typical": Stored(Typical, "row value text picture=_picture"),
    "Assigner": Stored(Assigner, "source readers"),
    "Reader": Stored(Reader, "places weights offsets edges symbols"),
    "Source": Stored(Source, "blocks embedded missing decimal"),
    "Numbers": Stored(Numbers, "name fill gaps scaling dates"),
    "Categories": Stored(Categories, "name labels"),
    "Words": Stored(Words, "name phrases dense marks"),
    "Regions": Stored(Regions, "name shape peak scaling dense textures"),
    "Vectors": Stored(Vectors, "name shape scaling"),
    "Embedded": Stored(Embedded, "name encoder layer pixels scaling own_pooling"),
    "Scaling": Stored(Scaling, "mean scale"),
}

"""The stages of a discovery in order (search, shape, confirm, describe), and what it keeps."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from pij._base.doubt import Doubt
from pij._base.types import Stored
from pij._discovery import confirm, shaping, source, warnings
from pij._discovery import given as giving
from pij._discovery.blocks import Categories, Numbers, Regions, Vectors, Words, width
from pij._discovery.candidates import Proposals
from pij._discovery.describing import FAITHFUL, Describer
from pij._discovery.embedding import NONE, Embedded, Tools
from pij._discovery.features import Features, Reader
from pij._discovery.given import Given
from pij._discovery.judge import Judge
from pij._discovery.result import Description, Discovery, Found, Typical
from pij._discovery.search import Search
from pij._discovery.source import Parsed, Seen, Source, typical_rows
from pij._inputs.examples import check_rows
from pij._inputs.scaling import Scaling

_LAYER_WIDTH = 4096
_ASSIGNED_ROWS = 4096  # Are turned into features at once.


@dataclasses.dataclass(frozen=True)
class Request:
    """Where to look, and what to describe by.

    Attributes:
        rest: Understood, or with a model in `tools`, whatever that takes.
        describe: None to describe by `rest`.
    """

    rest: Any
    describe: Seen | None
    candidates: Seen | None
    tools: Tools
    seed: int
    mask: Any = None


def gather(given: Given, request: Request) -> Discovery:
    tools, seen = request.tools, request.rest if isinstance(request.rest, Seen) else None
    rows = giving.sample(given, seen.width if seen else _LAYER_WIDTH, request.seed)
    if seen is None:
        parsed = source.of_layer(request.rest, tools, request.mask)
        check_rows("'rest'", parsed.rows, f"'{given.targets[0].name}'", given.count)
        parsed, features = parsed.fitted(rows)
    else:
        parsed, features = source.fit(seen, rows, tools)
    cut = sum(encoder.cut for encoder in tools.loaded.values())
    division = giving.divide(given, rows, features.vectors, request.seed)
    held, singles = division.held, [c for c in given.concepts if c.data.ndim == 1]
    searched, whole = giving.tasks(given, rows, division)
    whole.sort(key=lambda task: [target.name for target in given.targets].index(task.name))
    tasks = [task.among(held) for task in whole]

    named = {c.name: giving.counted(c, rows).take(division.search) for c in singles}
    flags = [column.binned() for column in named.values() if column.ruler is None]
    grouped = division.groups is not None
    proposals = Proposals(features.take(division.search), division.order, grouped, flags)
    search = Search(proposals, Judge(searched, len(division.search)))
    shaped = shaping.shape(search, search.run())
    values = [one.reader.read(features.values) for one in shaped]
    proofs = confirm.confirmed(tasks, [confirm.as_column(one[held]) for one in values])
    places = sorted(proofs, key=lambda i: -proofs[i].total)
    names = _names(len(places), given)

    shown = request.describe or seen
    described = _plain(request.describe, rows) or (features if seen else None)
    describer = Describer(described, _plain(request.candidates, rows), division, tasks)
    details, sentences, doubts = {}, {}, list[Doubt]()
    for name, place in zip(names, places, strict=True):
        concept, own = shaped[place], values[place]
        terms = concept.origin.terms if request.describe is None else ()
        description, matches, twins = describer.describe(own, terms)
        target = shaping.restated_target(search, concept, description.agreement.value >= FAITHFUL)
        if any(task != target and nats.low > 0 for task, nats in proofs[place].nats.items()):
            target = None  # It explains another task.
        restates = shaping.restated_concept(search, concept, named) or target
        margins = concept.reader.margins(features.values[held])
        details[name] = Found(
            concept.origin.kind,
            (np.bincount(own) / len(own)).tolist(),
            *proofs[place],
            restates,
            description,
            matches,
            typical_rows(shown, rows[held], own[held], margins, description.sentence),
        )
        opening = f"It restates '{restates}'. " if restates else ""
        sentences[name] = opening + description.sentence
        doubts += warnings.of_concept(name, details[name], twins, restates == target)

    columns = [confirm.as_column(values[place]) for place in places]
    left = {task.name: confirm.left(task, columns, features, held) for task in whole}
    columns = [column.take(held) for column in columns]
    missing = {task.name: confirm.missing(task, columns, left[task.name]) for task in tasks}
    readers = tuple(shaped[place].reader for place in places)
    every, others = np.zeros((len(places), given.count), np.int64), _mask(given, rows)
    every[:, rows] = np.reshape([values[place] for place in places], (-1, len(rows)))
    every[:, ~others] = _assigned(parsed, readers, np.flatnonzero(~others))
    concepts = dict(zip(names, every, strict=True))
    doubts += warnings.of_pairs(concepts)
    doubts += warnings.of_search(len(shaped) - len(places), cut)
    doubts += warnings.of_tasks(missing, left)
    return Discovery(
        concepts,
        sentences,
        details,
        missing,
        {task: one.nats for task, one in left.items()},
        _mask(given, rows[division.search]),
        _mask(given, rows[held]),
        {k: v for one in _read(given, request)[::-1] for k, v in one.accounts.items()},
        doubts + doubts_of_reading(given, request),
        Assigner(parsed.source, readers, tools),
    )


def _read(given: Given, request: Request) -> list[Given | Seen]:
    inputs = given, request.rest, request.describe, request.candidates
    return [one for one in inputs if isinstance(one, Given | Seen)]


def doubts_of_reading(given: Given, request: Request) -> list[Doubt]:
    return [*dict.fromkeys(doubt for one in _read(given, request) for doubt in one.doubts)]


def _plain(seen: Seen | None, rows: np.ndarray) -> Features | None:
    """With no encoder, as only features that have names can describe."""
    return seen and source.fit(seen, rows, Tools(NONE))[1]


def _names(count: int, given: Given) -> list[str]:
    """None that a named concept has, so that one discovery's concepts can be given to the next."""
    names = (f"found {number}" for number in range(1, count + len(given.accounts) + 1))
    return [name for name in names if name not in given.accounts][:count]


def _mask(given: Given, rows: np.ndarray) -> np.ndarray:
    mask = np.zeros(given.count, bool)
    mask[rows] = True
    return mask


@dataclasses.dataclass(frozen=True, eq=False)
class Assigner:
    """Gives the found concepts for any rows. `tools` are not stored."""

    source: Source
    readers: tuple[Reader, ...]
    tools: Tools = dataclasses.field(default_factory=Tools)

    def assign(
        self, rest: Any, model: Any, encoder: Any, tokenizer: Any, mask: Any
    ) -> list[np.ndarray]:
        given = {"model": model, "encoder": encoder, "tokenizer": tokenizer}
        tools = dataclasses.replace(self.tools, **{k: v for k, v in given.items() if v is not None})
        parsed = self.source.parse(rest, tools, mask)
        return list(_assigned(parsed, self.readers, np.arange(parsed.rows)))


def _assigned(parsed: Parsed, readers: Sequence[Reader], rows: np.ndarray) -> np.ndarray:
    """The values [concepts, rows]. No encoder is run unless a concept reads its vectors."""
    values = np.zeros((len(readers), len(rows)), np.int64)
    if not readers:
        return values
    named = sum(map(width, parsed.source.blocks))
    embeds = any(reader.places.max() >= named for reader in readers)
    for first in range(0, len(rows), _ASSIGNED_ROWS):
        features = parsed.values(rows[first : first + _ASSIGNED_ROWS], embeds)
        values[:, first : first + _ASSIGNED_ROWS] = [reader.read(features) for reader in readers]
    return values


# As in `_storage/tags.py`, these names are the format of a saved discovery.
TAGS = {
    "Discovery": Stored(
        Discovery,
        "concepts descriptions details missing left searched held_out columns warnings "
        "assigner=_assigner",
    ),
    "Found": Stored(Found, "kind shares nats p_value restates description matches examples"),
    "Description": Stored(Description, "sentence agreement removes"),
    "Typical": Stored(Typical, "row value text picture=_picture"),
    "Assigner": Stored(Assigner, "source readers"),
    "Reader": Stored(Reader, "places weights offsets edges symbols"),
    "Source": Stored(Source, "blocks embedded missing decimal"),
    "Numbers": Stored(Numbers, "name fill gaps scaling"),
    "Categories": Stored(Categories, "name labels"),
    "Words": Stored(Words, "name phrases dense"),
    "Regions": Stored(Regions, "name shape peak scaling dense"),
    "Vectors": Stored(Vectors, "name shape scaling"),
    "Embedded": Stored(Embedded, "name encoder layer pixels scaling own_pooling"),
    "Scaling": Stored(Scaling, "mean scale"),
}

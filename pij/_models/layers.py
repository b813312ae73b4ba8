"""Which layers are looked at, and whether all that the model knows goes through one."""

import collections
import dataclasses
import difflib
from collections.abc import Iterable, Sequence

import numpy as np

from pij._base.formatting import first_few
from pij._models.model import INPUT
from pij._models.passes import Form, Passes
from pij._models.rows import numbers

MAX_LAYERS = 200
_NO_LAYERS = "This model has no layers that can be reached. Leave out layers=."
_CUT_ROWS = 16
_CUT_ERROR = 1e-3  # The share of the outputs' variance that may go round a cut, or be rounding.


@dataclasses.dataclass(frozen=True)
class Layers:
    """The layers of a model that are read, by name.

    Attributes:
        asked: Those that the user named, in the order in which they run.
        spine: The first, middle and last hidden blocks, which are read whatever was asked.
        forms: The shape of each of those in that order, after the input if it can be moved.
        tokens: How many a row has, in the layers of tokens that come with no mask.
    """

    asked: tuple[str, ...]
    spine: tuple[str, ...]
    forms: dict[str, Form]
    tokens: int

    @property
    def source(self) -> str | None:
        """Where a swap is most like an edit: the input, or else the first block."""
        return INPUT if INPUT in self.forms else next(iter(self.spine), None)

    @property
    def middle(self) -> str | None:
        return self.spine[len(self.spine) // 2] if self.spine else self.source


def find(passes: Passes, rows: np.ndarray, wanted: str | Iterable[str] | None) -> Layers:
    model, x = passes.model, passes.x
    # A count of rows that is not the count of tokens, so that the two axes cannot be mistaken.
    rows = next(r for r in (rows[:3], rows[:5], rows[:7]) if not _is_square(x.batch(r)[1]))
    batch, mask = x.batch(rows)
    every, blocks = model.layers(batch), model.blocks(batch)
    wants_all = isinstance(wanted, str) and wanted == "all"
    named = [] if wanted is None or wants_all else _checked(wanted, every)
    calls = model.trace(x, rows, {*blocks, *named})
    counts, shapes = collections.Counter(name for name, _ in calls), dict(calls)
    faults = {name: _fault(counts[name], shapes.get(name), len(rows)) for name in [*blocks, *named]}
    if name := next(filter(faults.get, named), None):
        raise ValueError(f"The layer '{name}' {faults[name]}. Choose another.")
    usable = [name for name in shapes if name in blocks and not faults[name]]
    if wants_all and not (named := usable):
        raise ValueError(_NO_LAYERS)
    if len(named) > MAX_LAYERS:
        raise ValueError(f"That is {len(named):,} layers; the limit is {MAX_LAYERS}. Name some.")
    output = model.raw(x, rows).shape
    hidden = [name for name in usable if shapes[name] != output and len(shapes[name]) > 1]
    spine = tuple(dict.fromkeys(hidden[i] for i in (0, len(hidden) // 2, -1) if hidden))
    values = numbers(batch)
    forms = {} if values is None else {INPUT: _of_input(values, mask)}
    for name in (name for name in shapes if name in spine or name in named):
        forms[name] = Form.of(shapes[name], mask, model.channel_axis(len(shapes[name])))
    shapes[INPUT] = None if values is None else values.shape
    tokens = max((shapes[name][1] for name, form in forms.items() if form.tokens), default=1)
    return Layers(tuple(name for name in forms if name in named), spine, forms, tokens)


def _is_square(mask: np.ndarray | None) -> bool:
    return mask is not None and mask.shape[0] == mask.shape[1] < 7


def _of_input(values: np.ndarray, mask: np.ndarray | None) -> Form:
    """An image's channels are on the shorter of its outer axes, and a grey one has none."""
    shape = values.shape
    return Form.of(shape, mask, 0 if len(shape) == 3 else 1 if shape[1:2] < shape[-1:] else -1)


def _checked(wanted: str | Iterable[str], every: Sequence[str]) -> list[str]:
    if not every:
        raise ValueError(_NO_LAYERS)
    listed = wanted if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]
    names = [name if name in every else str(name).replace("/", ".") for name in listed]
    if (name := next((name for name in names if name not in every), None)) is not None:
        ends = [other for other in every if other.endswith(f".{name}")]
        near = ends[:3] or difflib.get_close_matches(name, every, cutoff=0.5)
        advice = "Did you mean {}?" if near else "It has {}."
        others = first_few([*map(repr, near or every)], 12)
        raise ValueError(f"The model has no layer '{name}'. {advice.format(others)}")
    return names


def _fault(calls: int, shape: tuple[int, ...] | None, rows: int) -> str | None:
    if calls != 1:
        return f"is called {calls} times in one run of the model, and not once"
    if shape is None:
        return "gives no array of floats that can be reached, as within jit or scan"
    if shape[0] != rows:
        return f"gives the shape {list(shape)} for {rows} rows, whose first axis is not the rows"
    return None


def is_cut(passes: Passes, layer: str, rows: np.ndarray) -> bool:
    """Whether the layer alone settles the output: given another row's, it becomes that row's."""
    if layer == INPUT:
        return True
    if (lengths := passes.x.lengths) is not None:
        rows = rows[lengths[rows] == np.bincount(lengths[rows]).argmax()]
    rows = rows[next(passes.batches(rows))][:_CUT_ROWS]
    own = passes.once(rows, {})
    rolled = passes.once(rows, {layer: lambda values, _: np.roll(values, 1, axis=0)})
    others = np.roll(own, 1, axis=0)
    return bool(np.square(rolled - others).sum() < _CUT_ERROR * np.square(own - others).sum())

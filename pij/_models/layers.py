"""Which layers are looked at, and whether all that the model knows goes through one."""

import dataclasses
import difflib
from collections.abc import Iterable, Sequence

import numpy as np

from pij._base.formatting import first_few
from pij._models.model import INPUT, Traced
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
        spine: The first, middle and last hidden blocks, for swaps and their checks.
        forms: The shape of each of those in that order, after the input if it can be moved.
        tokens: How many a row has, in the layers of tokens that come with no mask.
        stateful: Those whose other outputs, such as an LSTM's last state, reach the model's too.
            They can be patched only whole.
        left_out: Each block that "all" does not stand for -> why.
    """

    asked: tuple[str, ...]
    spine: tuple[str, ...]
    forms: dict[str, Form]
    tokens: int
    stateful: frozenset[str] = frozenset()
    left_out: dict[str, str] = dataclasses.field(default_factory=dict)

    @property
    def source(self) -> str | None:
        """Where a swap is most like an edit: the input, or else the first block."""
        return INPUT if INPUT in self.forms else next(iter(self.spine), None)

    @property
    def middle(self) -> str | None:
        return self.spine[len(self.spine) // 2] if self.spine else self.source


def find(
    passes: Passes, rows: np.ndarray, wanted: str | Iterable[str] | None, swaps: bool = False
) -> Layers:
    """The `wanted` layers, and with `swaps` also those that a swap needs."""
    model, x = passes.model, passes.x
    batch, mask = x.batch(np.full(2, rows[0]))
    wants_all = isinstance(wanted, str) and wanted == "all"
    named = [] if wanted is None or wants_all else _checked(wanted, model.layers(batch))
    blocks = model.blocks(batch) if swaps or wants_all else []
    traced = model.trace(x, rows[0], {*blocks, *named})
    faults = {name: fault for name, one in traced.items() if (fault := _fault(one))}
    if name := next(filter(faults.get, named), None):
        raise ValueError(f"The layer '{name}' {faults[name]}. Choose another.")
    usable = [name for name in traced if name in blocks and name not in faults]
    if wants_all and not (named := usable):
        causes = [f" '{name}' {fault}." for name, fault in faults.items()]
        raise ValueError(_NO_LAYERS + "".join(causes[:3]))
    if len(named) > MAX_LAYERS:
        raise ValueError(f"That is {len(named):,} layers; the limit is {MAX_LAYERS}. Name some.")
    shapes, forms, spine = {name: one.shape for name, one in traced.items()}, {}, tuple[str]()
    if swaps:
        output = model.raw(x, np.full(2, rows[0])).shape
        hidden = [name for name in usable if shapes[name] != output and len(shapes[name]) > 1]
        spine = tuple(dict.fromkeys(hidden[i] for i in (0, len(hidden) // 2, -1) if hidden))
        if (values := numbers(batch)) is not None:
            forms[INPUT], shapes[INPUT] = _of_input(values, mask), values.shape
    for name in (name for name in traced if name in spine or name in named):
        forms[name] = Form.of(shapes[name], mask, model.channel_axis(len(shapes[name])))
    tokens = max((shapes[name][1] for name, form in forms.items() if form.tokens), default=1)
    several = [name for name in forms if name != INPUT and traced[name].arrays > 1]
    stateful = frozenset(name for name in several if _is_stateful(passes, name, rows))
    asked = tuple(name for name in forms if name in named)
    return Layers(asked, spine, forms, tokens, stateful, faults if wants_all else {})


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


def _fault(layer: Traced) -> str | None:
    if layer.calls != 1:
        return f"is called {layer.calls} times in one run of the model, and not once"
    if not layer.arrays:
        return "gives no array of floats that can be reached, as within jit or scan"
    if layer.main is None:
        return "gives no array whose first or second axis is the rows"
    return None


def _alike(passes: Passes, rows: np.ndarray) -> np.ndarray:
    """A batch of rows that have one length, so that their layers can be exchanged."""
    if (lengths := passes.x.lengths) is not None:
        rows = rows[lengths[rows] == np.bincount(lengths[rows]).argmax()]
    return rows[next(passes.batches(rows))][:_CUT_ROWS]


def _apart(one: np.ndarray, other: np.ndarray) -> float:
    real = np.isfinite(one) & np.isfinite(other)
    return float(np.square(one[real] - other[real]).sum())


def _is_stateful(passes: Passes, layer: str, rows: np.ndarray) -> bool:
    rows = _alike(passes, rows)
    whole = passes.raw(rows, hooks=passes.taken(np.roll(rows, 1), layer))
    main = passes.raw(rows, {layer: lambda values, _: np.roll(values, 1, axis=0)})
    return (
        len(rows) < 2 or _apart(main, whole) > _CUT_ERROR * _apart(passes.raw(rows), whole) + 1e-9
    )


def is_cut(passes: Passes, layer: str, rows: np.ndarray) -> bool:
    """Whether the layer alone settles the output: given another row's, it becomes that row's."""
    if layer == INPUT:
        return True
    rows = _alike(passes, rows)
    if passes.model.options.by_row:
        answers = passes.model.options.answers
        rows = np.array([row for row in rows if answers(row) == answers(rows[0])])
    own = passes.raw(rows)
    rolled = passes.raw(rows, hooks=passes.taken(np.roll(rows, 1), layer))
    others = np.roll(own, 1, axis=0)
    return _apart(rolled, others) < _CUT_ERROR * _apart(own, others)

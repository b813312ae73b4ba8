"""What a row of a task shows: one example, a set of objects, or rows of x to choose among."""

import dataclasses
import functools

import numpy as np


@dataclasses.dataclass(frozen=True, eq=False)
class Layout:
    """Which examples each row of a task shows. An example is a row of x, or one real object in it.

    Attributes:
        examples: How many there are.
        mask: For sets, which slots of x hold an object, [rows of x, objects, ...].
        questions: For multiple choice, the rows of x in each question, [rows, options].
    """

    examples: int
    mask: np.ndarray | None = None
    questions: np.ndarray | None = None

    @property
    def single(self) -> bool:
        """Whether each row is one example."""
        return self.mask is None and self.questions is None

    @functools.cached_property
    def members(self) -> np.ndarray:
        """The rows of x that each row shows, [rows, shown]."""
        return np.arange(len(self.real))[:, None] if self.questions is None else self.questions

    @functools.cached_property
    def real(self) -> np.ndarray:
        """Which slots of x hold an example. Without a mask it is true for each row."""
        return np.ones(self.examples, bool) if self.mask is None else self.mask

    @functools.cached_property
    def shown(self) -> np.ndarray:
        """How many rows show each example."""
        times = np.bincount(self.members.ravel(), minlength=len(self.real))
        return times[np.nonzero(self.real)[0]] * 1.0

    @property
    def slots(self) -> int:
        """How many examples a row has room for."""
        return self.real[0].size * self.members.shape[1]

    @property
    def objects(self) -> float:
        """How many examples a row shows, on average."""
        return float(self.shown.sum() / len(self.members))

    def for_head(self, real: np.ndarray) -> np.ndarray | None:
        """The mask that a head gets for one row, from `real` of that row's members."""
        if self.questions is None:
            return None if self.single else real[0]
        return real[:, None] if self.mask is None else real

"""Names and types that several layers share."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
from numpy.typing import ArrayLike

ELSE = "else"  # The partition that holds what the named ones leave of x.

Tree: TypeAlias = Any  # A pytree of arrays. Python's types cannot describe one.
Json: TypeAlias = Any  # What `json.loads` gives.
AnyArray: TypeAlias = np.ndarray | jax.Array  # On the host, or on a device.
Data: TypeAlias = ArrayLike | Mapping[str, ArrayLike]  # An `x`: an array, or named arrays.


class Stored(NamedTuple):
    """How one tag of a saved file maps to the code, which leaves the code free to be renamed.

    Attributes:
        kind: The class whose instances are written under the tag. With `build`, so are those of
            its subclasses.
        fields: The stored names of its fields, with spaces between. "old=new" says that the
            attribute `new` is stored as "old".
        build: Makes an instance from those attributes. The default is `kind` itself.
        when: Which instances get the tag, if a later tag takes the others.
    """

    kind: type
    fields: str
    build: Callable[..., object] | None = None
    when: Callable[[Any], bool] = lambda value: True

    @property
    def attributes(self) -> dict[str, str]:
        """Stored name -> attribute."""
        return {pair.split("=")[0]: pair.split("=")[-1] for pair in self.fields.split()}

"""Vectors that something else must compute: an encoder of texts or images, or a model's layer."""

import dataclasses
import os
from collections.abc import Callable
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from pij._base.extras import require
from pij._discovery import regions
from pij._inputs import containers
from pij._inputs.scaling import Scaling
from pij._models import adapt, checking, layers
from pij._models.options import UNREAD, Options
from pij._models.passes import Passes

# Both are small, openly licensed (Apache 2.0), and among the best of their size for linear readers.
FOR_TEXTS, FOR_IMAGES = "sentence-transformers/all-MiniLM-L6-v2", "facebook/dinov2-small"
NONE = "none"
_PATCH = 14  # Pixels a side, of the default encoder. The regions of a smaller image say it all.
_ROWS = 512  # Go to an encoder at once.


@dataclasses.dataclass(frozen=True)
class Embedded:
    """How a column's vectors were made.

    Attributes:
        encoder: The name of a model. None for the user's own function or model, which is not kept.
        layer: Of the user's model.
        pixels: The least and the greatest, if the column is images.
        own_pooling: Whether a sentence encoder pooled as it says to, and not by the plain mean.
    """

    name: str
    encoder: str | None
    layer: str | None
    pixels: tuple[float, float] | None
    scaling: Scaling | None = None
    own_pooling: bool = False


@dataclasses.dataclass
class Tools:
    """What the user gave to make vectors with, and the encoders that have been loaded."""

    encoder: str | os.PathLike[str] | Callable[[Any], Any] | None = None
    model: Any = None
    layer: str | None = None
    tokenizer: Any = None
    loaded: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if isinstance(self.encoder, os.PathLike):
            self.encoder = os.fspath(self.encoder)
        if not (self.encoder is None or isinstance(self.encoder, str) or callable(self.encoder)):
            raise ValueError(
                f"encoder must be the name or folder of a model, a function or '{NONE}', not "
                f"{containers.type_of(self.encoder)}."
            )
        if self.model is not None and self.encoder is not None:
            raise ValueError("Give model= with its layer=, or encoder=, and not both.")

    def plan(self, name: str, images: np.ndarray | None) -> Embedded | None:
        """For a column of those images, or else of texts. None if it gets no encoder."""
        is_tiny = images is not None and max(images.shape[1:3]) < _PATCH
        if self.encoder == NONE or (self.encoder is None and is_tiny):
            return None
        default = FOR_TEXTS if images is None else FOR_IMAGES
        encoder = None if callable(self.encoder) else str(self.encoder or default)
        if images is None:
            return Embedded(name, encoder, None, None, own_pooling=True)
        ends = (0, 255) if images.dtype == np.uint8 else (images.min(), images.max())
        return Embedded(name, encoder, None, (float(ends[0]), float(ends[1])))

    def encode(self, how: Embedded, data: np.ndarray) -> np.ndarray:
        """[rows, width], from texts or images."""
        encoder, parts = self._encoder(how), []

        def read(some: np.ndarray) -> np.ndarray:
            rows = data[some]
            if how.pixels and not callable(self.encoder):
                rows = regions.as_bytes(rows, *how.pixels)
            return _checked(encoder(rows if how.pixels else rows.tolist()), len(rows))

        cut, every = getattr(encoder, "cut", None), np.arange(len(data))
        checking.check(read, every[: checking.ROWS], what="the encoder")
        if not callable(self.encoder):
            encoder.cut = cut
        with tqdm(desc=f"Encoding {how.name}", total=len(data), leave=False, disable=None) as bar:
            for first in range(0, len(data), _ROWS):
                parts.append(read(every[first : first + _ROWS]))
                bar.update(len(parts[-1]))
        return np.concatenate(parts)

    def _encoder(self, how: Embedded) -> Any:
        if callable(self.encoder):  # A sentence encoder's own call takes tokens.
            own: Any = self.encoder
            return own.encode if hasattr(own, "max_seq_length") else own
        name = str(self.encoder or how.encoder or "")
        if not name:
            raise ValueError(
                "These concepts were found with your own encoder. Pass it as encoder=."
            )
        if name not in self.loaded:
            for library in ("torch", "transformers"):
                require(library, "embeddings", f"Or let the encoder of '{how.name}' be '{NONE}'.")
            from pij._models.encoders import Encoder

            self.loaded[name] = Encoder(name, how.pixels is None, how.own_pooling)
        return self.loaded[name]

    def layer_of(self, x: Any, layer: str, mask: Any) -> tuple[int, Callable[..., np.ndarray]]:
        """The count of rows, and a function from some of them to the layer's summaries."""
        if self.model is None:
            raise ValueError(f"These concepts were found in the layer '{layer}'. Pass model=.")
        model = adapt.adapt(self.model, Options(UNREAD), self.tokenizer)
        rows = model.rows(x, mask)

        def summaries(some: np.ndarray) -> np.ndarray:
            bar = tqdm(desc="Reading the layer", total=len(some), leave=False, disable=None)
            with bar, model.sharing_cores():
                passes = Passes(model, rows, bar)
                found = layers.find(passes, some, [layer])

                def read(rows: np.ndarray) -> np.ndarray:
                    return passes.summaries(rows, found.forms, found.asked)[1][found.asked[0]]

                checking.check_model(model, rows, some, read)
                return read(some)

        return rows.count, summaries


def _checked(output: Any, rows: int) -> np.ndarray:
    vectors = containers.to_numpy("the encoder's output", output)
    if len(vectors) != rows or vectors.dtype.kind not in "fiub" or not np.isfinite(vectors).all():
        raise ValueError(
            f"For {rows} rows the encoder must give finite numbers of the shape [{rows}, width]. "
            f"It gave {vectors.dtype} of the shape {list(vectors.shape)}."
        )
    return vectors.reshape(rows, -1).astype(np.float32)

"""Texts and images as vectors, by a pretrained Transformers model."""

import math
from typing import Any

import numpy as np
import torch
import transformers

from pij._models.hugging_face import pretrained, tokenizer_of

_TOKENS, _IMAGES = 4096, 32  # In a batch.
_LONGEST = 512  # Tokens, for a model that states no limit of its own.
_PATCH, _SIDES = 14, (56, 224)  # DINOv2 takes any multiple of its patch, and learned at 224.


class Encoder:
    """The mean of the last layer over a row's tokens.

    Attributes:
        cut: How many texts so far were longer than the model takes.
    """

    def __init__(self, name: str, takes_texts: bool) -> None:
        self._model, self.cut = pretrained(name, "AutoModel"), 0
        wanted, what = ("input_ids", "texts") if takes_texts else ("pixel_values", "images")
        config = self._model.config
        if self._model.main_input_name != wanted or config.is_encoder_decoder or config.sub_configs:
            raise ValueError(
                f"'{name}' is no plain encoder of {what}. Name one, or pass a function as encoder=."
            )
        self._prepare = tokenizer_of(name) if takes_texts else _processor_of(name)
        self._encode = self._of_texts if takes_texts else self._of_images

    def __call__(self, rows: Any) -> np.ndarray:
        with torch.no_grad():
            return self._encode(rows)

    def _last_layer(self, inputs: Any) -> Any:
        return self._model(**inputs.to(self._model.device)).last_hidden_state.float()

    def _of_texts(self, texts: list[str]) -> np.ndarray:
        tokenizer = self._prepare
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        limit = getattr(self._model.config, "max_position_embeddings", _LONGEST)
        limit = min(limit, tokenizer.model_max_length)
        lengths = np.array([*map(len, tokenizer(texts, verbose=False)["input_ids"])])
        self.cut += int(np.sum(lengths > limit))
        order, parts, done = np.argsort(-lengths, kind="stable"), [], 0
        while done < len(order):
            rows = order[done : done + max(_TOKENS // np.clip(lengths[order[done]], 1, limit), 1)]
            inputs = tokenizer(
                [texts[row] for row in rows],
                padding=True,
                truncation=True,
                max_length=limit,
                return_tensors="pt",
            )
            last, real = self._last_layer(inputs), inputs["attention_mask"][..., None]
            parts.append(((last * real).sum(1) / real.sum(1).clamp(min=1)).cpu().numpy())
            done += len(rows)
        return np.concatenate(parts)[np.argsort(order)]

    def _of_images(self, images: np.ndarray) -> np.ndarray:
        """Encode bytes [n, height, width, 3]. DINOv2's are not cropped: edges hold shortcuts."""
        options: dict[str, Any] = {"input_data_format": "channels_last", "return_tensors": "pt"}
        if self._model.config.model_type == "dinov2":
            side = int(np.clip(math.ceil(max(images.shape[1:3]) / _PATCH) * _PATCH, *_SIDES))
            options |= {"size": {"height": side, "width": side}, "do_center_crop": False}
        parts = []
        for first in range(0, len(images), _IMAGES):
            last = self._last_layer(self._prepare([*images[first : first + _IMAGES]], **options))
            parts.append((last.mean((2, 3)) if last.ndim == 4 else last.mean(1)).cpu().numpy())
        return np.concatenate(parts)


def _processor_of(name: str) -> Any:
    try:
        return transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise OSError(f"'{name}' has no image processor. Save the model's own there.") from error

"""Pretrained encoders, which give a vector for each text or image."""

import math
from typing import Any

import numpy as np
import torch
import transformers

from pij._base.extras import require
from pij._models import hub
from pij._models.options import NUMBERS, Options
from pij._models.outputs import Declared
from pij._models.pytorch import PyTorch
from pij._models.rows import Rows, Tokenised

_TOKENS, _IMAGES = 4096, 32  # In a batch.
_LONGEST = 512  # Tokens, for a model that states no limit of its own.
_PATCH, _SIDES = 14, (56, 224)  # DINOv2 takes any multiple of its patch, and learned at 224.


class SentenceEncoder(PyTorch):
    """A `SentenceTransformer` as the user's model. Its outputs are the numbers of its vector."""

    def __init__(self, given: Any, options: Options) -> None:
        super().__init__(given.eval(), options)  # As its own `encode` does.
        self.declared = Declared(kind=NUMBERS)

    def rows(self, x: Any, mask: Any = None) -> Rows:
        rows, module = Rows(x, mask), self.module
        if not (isinstance(rows.x, list) and all(isinstance(text, str) for text in rows.x)):
            raise ValueError("For a sentence encoder, x must be texts.")
        prompt = module.prompts.get(module.default_prompt_name) or None
        each = [module.preprocess([text], prompt=prompt) for text in rows.x]
        names = [name for name in ("input_ids", "token_type_ids") if name in each[0]]
        self._settings = {k: v for k, v in each[0].items() if not isinstance(v, torch.Tensor)}
        tokens = {name: [one[name][0].numpy() for one in each] for name in names}
        return Tokenised(rows, tokens, module.tokenizer.pad_token_id or 0, module.tokenizer)

    def _forward(self, batch: Any) -> Any:
        features = {name: self.tensor(part) for name, part in batch.items()}
        vectors = self.module(features | self._settings)["sentence_embedding"]
        return vectors[:, : self.module.truncate_dim]

    def own(self, x: Rows, row: int) -> np.ndarray:
        return self.module.encode(x.text(row))


class Encoder:
    """Texts or images as vectors, by a model that is loaded by its name.

    A sentence encoder runs its own modules, unless `own_pooling` is false. Any other model gives
    the mean of its last layer over the tokens.

    Attributes:
        cut: How many texts so far were longer than the model takes.
    """

    def __init__(self, name: str, takes_texts: bool, own_pooling: bool = True) -> None:
        self.cut, self._sentences = 0, takes_texts and own_pooling and _has_modules(name)
        self._encode = self._of_texts if takes_texts else self._of_images
        if self._sentences:
            self._model = require("sentence_transformers", "embeddings").SentenceTransformer(
                name, trust_remote_code=False, model_kwargs={"use_safetensors": True}
            )
            self._prepare, self._limit = self._model.tokenizer, self._model.max_seq_length
            return
        self._model = hub.pretrained(name, "AutoModel")
        wanted, what = ("input_ids", "texts") if takes_texts else ("pixel_values", "images")
        config = self._model.config
        if self._model.main_input_name != wanted or config.is_encoder_decoder or config.sub_configs:
            raise ValueError(
                f"'{name}' is no plain encoder of {what}. Name one, or pass a function as encoder=."
            )
        self._prepare = hub.tokenizer_of(name) if takes_texts else hub.processor_of(name)
        if takes_texts:
            self._limit = hub.longest(self._model, self._prepare)
            if not hasattr(config, "max_position_embeddings"):
                self._limit = min(self._limit, _LONGEST)

    def __call__(self, rows: Any) -> np.ndarray:
        with torch.no_grad():
            return self._encode(rows)

    def _last_layer(self, inputs: Any) -> Any:
        return self._model(**inputs.to(self._model.device)).last_hidden_state.float()

    def _of_texts(self, texts: list[str]) -> np.ndarray:
        tokenizer, limit = self._prepare, self._limit
        lengths = np.array([*map(len, tokenizer(texts, verbose=False)["input_ids"])])
        self.cut += int(np.sum(lengths > limit))
        if self._sentences:
            return self._model.encode(texts, show_progress_bar=False)
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        order, parts, done = np.argsort(-lengths, kind="stable"), [], 0
        while done < len(order):
            rows = order[done : done + max(_TOKENS // np.clip(lengths[order[done]], 1, limit), 1)]
            inputs = tokenizer(
                [texts[row] for row in rows],
                padding=True,
                padding_side="right",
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


def _has_modules(name: str) -> bool:
    """Whether it was saved as a sentence encoder, which says how to pool."""
    try:
        return transformers.utils.cached_file(name, "modules.json") is not None
    except (OSError, ValueError):
        return False

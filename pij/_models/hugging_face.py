"""Transformers models: how they are loaded, and called as classifiers or as encoders."""

import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import transformers

from pij._models.model import UNREAD, Hook, Options, last_real
from pij._models.pytorch import PyTorch
from pij._models.rows import Rows, Tokenised

_TOKENS, _IMAGES = 4096, 32  # In a batch.
_LONGEST = 512  # Tokens, for a model that states no limit of its own.
_PATCH, _SIDES = 14, (56, 224)  # DINOv2 takes any multiple of its patch, and learned at 224.


class Transformer(PyTorch):
    """A model or pipeline, with its tokenizer. A language model's classes are next tokens."""

    def __init__(self, given: Any, options: Options, tokenizer: Any) -> None:
        model = given.model if isinstance(given, transformers.Pipeline) else given
        super().__init__(model, options)
        self._tokenizer = getattr(given, "tokenizer", None) if tokenizer is None else tokenizer
        self._images = getattr(given, "image_processor", None)
        config = model.config
        if options.outputs == UNREAD:
            return
        if getattr(config, "problem_type", None) in ("multi_label_classification", "regression"):
            raise ValueError(f"The model is for {config.problem_type}, and not to pick one class.")
        generates = model.can_generate() and not config.is_encoder_decoder
        if generates != bool(self._chosen):
            raise ValueError(
                'A language model needs the tokens to compare, as in next_tokens=[" is", " are"].'
                if generates
                else f"next_tokens is for a language model, not {type(model).__name__}."
            )
        if generates:
            self._chosen = [self._id(t) if isinstance(t, str) else t for t in self._chosen]
        elif config.num_labels > 1:
            self.classes = [str(config.id2label[i]) for i in range(config.num_labels)]

    @property
    def tokenizer(self) -> Any:
        if self._tokenizer is None:
            if not self._module.name_or_path:
                raise ValueError("The model was not loaded by name, so texts need tokenizer=.")
            self._tokenizer = _tokenizer_of(self._module.name_or_path)
        return self._tokenizer

    def _id(self, token: str) -> int:
        ids = self.tokenizer(token, add_special_tokens=False)["input_ids"]
        if len(ids) != 1 or (ids[0] == self.tokenizer.unk_token_id and token != self._text(ids[0])):
            raise ValueError(
                f"Each of next_tokens must be one token, and {token!r} is "
                f"{[self._text(i) for i in ids]}. A word's token often starts with a space."
            )
        return ids[0]

    def _text(self, token: int) -> str:
        return self.tokenizer.decode([token])

    def rows(self, x: Any, mask: Any = None) -> Rows:
        rows, config = Rows(x, mask), self._module.config
        if not rows.are_texts:
            return rows
        pads = getattr(config, "pad_token_id", None), self.tokenizer.pad_token_id, 0
        longest = getattr(config, "max_position_embeddings", math.inf)
        longest = min(longest, self.tokenizer.model_max_length)
        return Tokenised(rows, self.tokenizer, next(p for p in pads if p is not None), longest)

    def blocks(self, batch: Any) -> list[str]:
        """The members of the list that holds the most weights."""
        lists = {n: part for n, part in self._parts.items() if type(part) is torch.nn.ModuleList}
        if not lists:
            return super().blocks(batch)
        name = max(lists, key=lambda name: sum(p.numel() for p in lists[name].parameters()))
        return [f"{name}.{i}" for i in range(len(lists[name]))]

    def _call(self, batch: Any, mask: np.ndarray | None, hooks: Mapping[str, Hook]) -> Any:
        if isinstance(batch, list):
            if self._images is None:
                raise ValueError("For pictures, give a pipeline, or the model's own pixel values.")
            batch = dict(self._images(batch, return_tensors="pt"))
        if not isinstance(batch, dict):
            batch = {self._module.main_input_name: batch}
            if mask is not None:
                batch["attention_mask"] = mask.astype(np.int64)
        if not self._chosen or mask is None:
            return super()._call(batch, mask, hooks)
        # The scores of every word at every place would cost as much as the rest of the model.
        last = np.arange(len(mask)), last_real(mask)
        head = self._module.get_output_embeddings()
        with head.register_forward_pre_hook(lambda _, inputs: inputs[0][last][:, None]):
            return super()._call(batch | {"use_cache": False}, mask, hooks)


class Encoder:
    """Texts or images as vectors: the mean of a pretrained model's last layer over the tokens.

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
        self._prepare = _tokenizer_of(name) if takes_texts else _processor_of(name)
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


def _tokenizer_of(name: str) -> Any:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    # For a folder that has none, Transformers makes an empty one.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise ValueError(f"'{name}' has no tokenizer. Save the model's own there.")
    return tokenizer


def load(name: str, continues: bool) -> Any:
    """Load a language model if it `continues` texts, and otherwise a classifier of texts."""
    if continues:
        return pretrained(name, "AutoModelForCausalLM")
    cure = " For a language model, pass --next-token twice or more."
    return pretrained(name, "AutoModelForSequenceClassification", cure)


def pretrained(name: str, kind: str, cure: str = "") -> Any:
    """Load from a hub or a folder, onto a GPU if there is one. No code is run, no pickle read."""
    try:
        model, found = getattr(transformers, kind).from_pretrained(
            name, trust_remote_code=False, use_safetensors=True, output_loading_info=True
        )
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        where = "folder" if os.path.isdir(name) else "name"
        raise OSError(f"No model could be loaded from the {where} '{name}': {cause}") from error
    # Transformers would fill those with random numbers. An encoder's pooler is never read.
    lacking = [key for key in found["missing_keys"] if kind != "AutoModel" or "pooler" not in key]
    if lacking:
        raise ValueError(f"'{name}' has no trained weights for {min(lacking)}.{cure}")
    return model.to("cuda" if torch.cuda.is_available() else "cpu").eval()

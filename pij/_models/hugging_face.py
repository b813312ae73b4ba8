"""Transformers' models and pipelines. Inputs are prepared by their own code, and then batched."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import transformers

from pij._inputs import containers
from pij._models import anatomy, frames, hub, pictures, streams
from pij._models.functions import Function
from pij._models.model import Hooks, as_array, outermost
from pij._models.options import LABELS, LOGITS, NUMBERS, PROBABILITIES, UNREAD, Options
from pij._models.outputs import CLASSES, Declared
from pij._models.parts import Part
from pij._models.pytorch import PyTorch
from pij._models.rows import Rows, Tokenised

_KINDS = {"multi_label_classification": LABELS, "regression": NUMBERS}
_PER_TOKEN = "input_ids", "token_type_ids"


class Transformer(PyTorch):
    """A model with a head for classes, labels or numbers; or a pipeline with such a model."""

    def __init__(self, given: Any, options: Options, tokenizer: Any) -> None:
        self.pipeline: Any = given if isinstance(given, transformers.Pipeline) else None
        super().__init__(given if self.pipeline is None else given.model, options)
        adapted = hasattr(self.module, "get_base_model")  # By PEFT.
        self.base = self.module.get_base_model() if adapted else self.module
        if self.pipeline is not None and tokenizer not in (None, given.tokenizer):
            raise ValueError("A pipeline has its own tokenizer. Leave out tokenizer=.")
        self._tokenizer = tokenizer if self.pipeline is None else given.tokenizer
        self.own_call = "the model" if self.pipeline is None else "the pipeline"
        if options.outputs != UNREAD:
            self._declare()

    def _declare(self) -> None:
        config, pipeline = self.base.config, self.pipeline
        if self.base.can_generate() or self.base.get_output_embeddings() is not None:
            raise ValueError(
                'A language model needs the answers to compare, as in next_tokens=[" is", " are"].'
            )
        self._refuse_unless("TextClassificationPipeline", "ImageClassificationPipeline")
        kind = _KINDS.get(getattr(config, "problem_type", None) or "", CLASSES)
        if pipeline is not None and config.num_labels > 1:
            applied = pipeline._postprocess_params.get("function_to_apply")
            kind = {"sigmoid": LABELS, "softmax": CLASSES}.get(getattr(applied, "value", ""), kind)
        names = [str(config.id2label[i]) for i in range(config.num_labels)]
        # A lone output with no stated problem may be a logit or a regression.
        self.declared = Declared(names, kind, LOGITS)
        if config.num_labels == 1 and kind == CLASSES:
            self.declared = Declared(names, None, None if pipeline is None else LOGITS)

    def _refuse_unless(self, *kinds: str) -> None:
        known = tuple(getattr(transformers, kind) for kind in kinds)
        if self.pipeline is not None and not isinstance(self.pipeline, known):
            raise ValueError(
                f"A {type(self.pipeline).__name__} does not give one answer for each row that pij "
                "can read. Pass a function that calls it, and gives scores."
            )

    @property
    def tokenizer(self) -> Any:
        if self._tokenizer is None:
            if not self.base.name_or_path:
                raise ValueError("The model was not loaded by name, so texts need tokenizer=.")
            self._tokenizer = hub.tokenizer_of(self.base.name_or_path)
        return self._tokenizer

    def _prepared(self, item: Any) -> Mapping[str, Any]:
        """What the pipeline, with the options that it was made with, makes of one input."""
        return self.pipeline.preprocess(item, **self.pipeline._preprocess_params)

    def _preparation(self) -> streams.Prepare | Any:
        if self.base.main_input_name == "input_ids":
            return None
        if self.options.transform is not None:
            return super()._preparation()
        if self.pipeline is None and not self.base.name_or_path:
            raise ValueError("For pictures, give a pipeline, transform=, or the pixel values.")
        one = self._processed if self.pipeline is None else self._prepared

        def prepare(images: list[Any]) -> Any:
            each = [*map(one, images)]
            batch = {name: torch.cat([own[name] for own in each]) for name in each[0]}
            return batch if len(batch) > 1 else batch[self.base.main_input_name]

        return prepare

    @functools.cached_property
    def _processed(self) -> Any:
        return functools.partial(hub.processor_of(self.base.name_or_path), return_tensors="pt")

    def rows(self, x: Any, mask: Any = None) -> Rows:
        rows = super().rows(x, mask)
        if rows.x is None:
            return rows
        if self.base.main_input_name != "input_ids":
            if rows.are_texts:
                raise ValueError("The model takes no texts, and x holds no paths of image files.")
            return rows
        if (items := _texts(rows)) is not None:
            tokens, tokenizer = self._tokenised(items), self.tokenizer
        elif (given := _tokens(rows)) is not None:
            tokens, tokenizer = given, self._tokenizer
        else:
            return rows
        pads = (
            getattr(self.base.config, "pad_token_id", None),
            getattr(tokenizer, "pad_token_id", 0),
        )
        found = Tokenised(rows, tokens, next((p for p in pads if p is not None), 0), tokenizer)
        most = np.inf if items is None else hub.longest(self.base, tokenizer)
        if (unfit := (found.lengths > most) | (found.lengths == 0)).any():
            raise ValueError(
                f"Row {unfit.argmax():,} of x has {found.lengths[unfit][0]:,} tokens, and the "
                f"model takes from 1 to {most:,}. Change that text, or give a pipeline that was "
                "made with truncation=True."
            )
        return found

    def _tokenised(self, items: list[Any]) -> dict[str, list[Any]]:
        if self.pipeline is None and all(isinstance(item, str) for item in items):
            encoded = self.tokenizer(items, verbose=False)
            return {name: encoded[name] for name in _PER_TOKEN if name in encoded}
        each = [*map(self._encoded, items)]
        real = [np.asarray(one["attention_mask"][0], bool) for one in each]
        return {
            name: [np.asarray(one[name][0])[kept] for one, kept in zip(each, real, strict=True)]
            for name in _PER_TOKEN
            if name in each[0]
        }

    def _encoded(self, item: Any) -> Mapping[str, Any]:
        """The tensors [1, tokens] of a text, a pair or a chat."""
        if isinstance(item, list):
            if not self.tokenizer.chat_template:
                raise ValueError("x holds chat messages, and the tokenizer has no chat template.")
            goes_on = item[-1].get("role") == "assistant"
            encoded = self.tokenizer.apply_chat_template(
                item,
                add_generation_prompt=not goes_on,
                continue_final_message=goes_on,
                return_dict=True,
                return_tensors="pt",
            )
        elif self.pipeline is not None:
            encoded = self._prepared(item)
        else:
            texts = item if isinstance(item, dict) else {"text": item}
            encoded = self.tokenizer(**texts, return_tensors="pt", verbose=False)
        return {"attention_mask": torch.ones_like(encoded["input_ids"]), **encoded}

    def own(self, x: Rows, row: int) -> np.ndarray:
        single, names = np.array([row]), self.declared.names or []
        items = _texts(x, single) if x.x is not None else x.take(single)
        if not isinstance(items, list) or self.options.transform is not None:
            return super().own(x, row)
        if self.pipeline is None or isinstance(items[0], list):
            inputs = (
                self._encoded(items[0])
                if x.x is not None
                else self._processed(pictures.load(items[0]))
            )
            return as_array(self._call(dict(inputs), None, {}))[0]
        answer = self.pipeline(items[0], top_k=len(names), function_to_apply="none")
        try:
            scores = {one["label"]: float(one["score"]) for one in answer}
        except (TypeError, KeyError):
            scores = {}
        if scores.keys() != {*names}:
            return np.zeros(0)
        return np.array([scores[name] if names.count(name) == 1 else np.nan for name in names])

    def blocks(self, batch: Any) -> list[str]:
        """The members of the list that holds the most weights, or of both stacks."""
        lists = {n: part for n, part in self._named.items() if type(part) is torch.nn.ModuleList}
        if not lists:
            return super().blocks(batch)
        names = sorted(lists, key=lambda name: -sum(p.numel() for p in lists[name].parameters()))
        both = self.base.config.is_encoder_decoder and len(names) > 1
        chosen = outermost(names)[:2] if both else names[:1]
        return [f"{name}.{i}" for name in chosen for i in range(len(lists[name]))]

    def find_parts(self, x: Rows, row: int, kinds: Sequence[str]) -> list[Part]:
        blocks = self.trace(x, row, self.blocks(None)).values()
        shapes = {one.shape if one.main == (0, 0) and one.calls == 1 else () for one in blocks}
        if self.base.config.is_encoder_decoder:
            return super().find_parts(x, row, kinds)
        if [len(shape) for shape in shapes] != [3]:
            raise ValueError(
                f"For layers={kinds[0]!r}, each of the model's blocks must run once, and give the "
                'same [rows, tokens, width]. Use layers="all", or name the layers.'
            )
        return anatomy.parts(self, x, row, kinds)

    def stages(self, batch: Any) -> list[str]:
        embedding = self.base.get_input_embeddings()
        return [n for n, part in self._named.items() if part is embedding] + self.blocks(batch)

    def _call(self, batch: Any, mask: np.ndarray | None, hooks: Hooks) -> Any:
        batch = batch if isinstance(batch, dict) else {self.base.main_input_name: batch}
        if mask is not None:
            batch = batch | {"attention_mask": mask.astype(np.int64)}
        config = self.base.config
        if (
            getattr(config, "pad_token_id", 0) is not None
            or mask is None
            or "input_ids" not in batch
        ):
            return super()._call(batch, mask, hooks)
        # A decoder finds a row's end by its padding, for which any token serves that ends no row.
        ids = containers.to_numpy("input_ids", batch["input_ids"])
        pad = min({*range(len(ids) + 1)} - {*ids[np.arange(len(ids)), mask.sum(axis=1) - 1]})
        config.pad_token_id = pad
        try:
            return super()._call(batch | {"input_ids": np.where(mask, ids, pad)}, mask, hooks)
        finally:
            config.pad_token_id = None


def _texts(x: Rows, rows: np.ndarray | None = None) -> list[Any] | None:
    """Each row as a text, as a pair {"text", "text_pair"} or as a chat; or None if it is none."""
    given = x.x if rows is None else x.take(rows)
    if not isinstance(given, list):
        columns = frames.columns(given)
        if not columns or not all(isinstance(cells.iloc[0], str) for cells in columns.values()):
            return None
        if len(columns) > 2:
            raise ValueError(f"x has {len(columns)} columns of text. Give one, or a pair.")
        order = ["text", "text_pair"] if {*columns} == {"text", "text_pair"} else columns
        given = [*zip(*(columns[label] for label in order), strict=True)]
    return [_text(row, item) for row, item in enumerate(given)]


def _text(row: int, item: Any) -> Any:
    if isinstance(item, Mapping) and {"text"} <= item.keys() <= {"text", "text_pair"}:
        item = [item[name] for name in sorted(item)]
    parts = [*item] if isinstance(item, list | tuple) else [item]
    if 0 < len(parts) <= 2 and all(isinstance(part, str) for part in parts):
        return parts[0] if len(parts) == 1 else {"text": parts[0], "text_pair": parts[1]}
    if parts and all(isinstance(part, Mapping) and "role" in part for part in parts):
        return parts
    raise ValueError(f"Row {row:,} of x is {item!r:.40}, and not a text, a pair of them or a chat.")


def _tokens(x: Rows) -> dict[str, list[Any]] | None:
    """Each row's real tokens, if x is those and nothing else."""
    parts = x.x if isinstance(x.x, dict) else {"input_ids": x.x}
    if x.mask is None or not {*parts} <= {*_PER_TOKEN, "attention_mask", "labels"}:
        return None
    arrays = {name: containers.to_numpy(name, parts[name]) for name in _PER_TOKEN if name in parts}
    if arrays["input_ids"].shape != x.mask.shape:
        raise ValueError(f"mask must have the shape of the tokens, {[*arrays['input_ids'].shape]}.")
    return {n: [row[real] for row, real in zip(a, x.mask, strict=True)] for n, a in arrays.items()}


def is_zero_shot(model: Any) -> bool:
    return isinstance(model, transformers.Pipeline) and type(model).__name__.startswith("ZeroShot")


class ZeroShot(Function):
    """A zero-shot pipeline runs its network once for each class, so it is called whole."""

    def __init__(self, pipeline: Any, options: Options) -> None:
        names = pipeline._preprocess_params.get("candidate_labels")
        if not names or not isinstance(pipeline, transformers.ZeroShotClassificationPipeline):
            raise ValueError(
                "A zero-shot pipeline must be of texts, and made with candidate_labels=. Otherwise "
                'pass a function that calls it, with outputs="probabilities".'
            )

        def scores(texts: list[str]) -> np.ndarray:
            each = [dict(zip(a["labels"], a["scores"], strict=True)) for a in map(pipeline, texts)]
            return np.array([[one[name] for name in names] for one in each])

        super().__init__(scores, options)
        several = pipeline._postprocess_params.get("multi_label") or len(names) == 1
        self.declared = Declared([*names], LABELS if several else CLASSES, PROBABILITIES)

"""The sentiment model of the text benchmarks, and the pieces of it that baselines need."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers

from benchmarks.interventions.peers import Rest

NAME = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
_BATCH = 32


def load() -> Any:
    return transformers.pipeline("text-classification", NAME)


@torch.no_grad()
def last_states(pipeline: Any, texts: Sequence[str]) -> tuple[torch.Tensor, np.ndarray]:
    """The last [CLS] of each text, and its P(positive)."""
    order, states = np.argsort([len(text) for text in texts]), torch.zeros(len(texts), 768)
    for rows in np.array_split(order, len(order) // _BATCH + 1):
        batch = pipeline.tokenizer([texts[row] for row in rows], padding=True, return_tensors="pt")
        states[rows] = pipeline.model.distilbert(batch.input_ids, batch.attention_mask)[0][:, 0]
    return states, positive(pipeline, states)


def head(pipeline: Any, states: torch.Tensor) -> torch.Tensor:
    return pipeline.model.classifier(pipeline.model.pre_classifier(states).relu())


@torch.no_grad()
def positive(pipeline: Any, states: torch.Tensor) -> np.ndarray:
    return head(pipeline, states).softmax(1)[:, 1].numpy()


@torch.no_grad()
def blocks(pipeline: Any, texts: Sequence[str]) -> list[torch.Tensor]:
    """Each block's output, with NaN for padding."""
    batch = pipeline.tokenizer(list(texts), padding=True, return_tensors="pt")
    states = pipeline.model(batch.input_ids, batch.attention_mask, output_hidden_states=True)
    padding = batch.attention_mask[..., None] == 0
    return [each.masked_fill(padding, torch.nan) for each in states.hidden_states[1:]]


def after(pipeline: Any, block: int) -> Rest:
    def rest(values: torch.Tensor) -> torch.Tensor:
        real, values = ~values[:, None, None, :, 0].isnan(), values.nan_to_num()
        for later in pipeline.model.distilbert.transformer.layer[block + 1 :]:
            values = later(values, real)
        return head(pipeline, values[:, 0])

    return rest

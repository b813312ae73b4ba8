"""Loading Transformers' models from a hub or a folder. No code is run, and no pickle is read."""

import os
from typing import Any

import torch
import transformers

_LANGUAGE_MODELS = {
    "ForMaskedLM": "AutoModelForMaskedLM",
    "ForConditionalGeneration": "AutoModelForSeq2SeqLM",
}


def load(name: str, continues: bool) -> Any:
    """Load a language model if it `continues` texts, and otherwise a classifier of texts."""
    if not continues:
        cure = " For a language model, pass --next-token twice or more."
        return pretrained(name, "AutoModelForSequenceClassification", cure)
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise _unloadable(name, error) from error
    saved = " ".join(config.architectures or ())
    kinds = (kind for ending, kind in _LANGUAGE_MODELS.items() if ending in saved)
    return pretrained(name, next(kinds, "AutoModelForCausalLM"))


def pretrained(name: str, kind: str, cure: str = "") -> Any:
    """Load with that class of Transformers, onto a GPU if there is one."""
    try:
        model, found = getattr(transformers, kind).from_pretrained(
            name, trust_remote_code=False, use_safetensors=True, output_loading_info=True
        )
    except (OSError, ValueError) as error:
        raise _unloadable(name, error) from error
    # Transformers would fill those with random numbers. An encoder's pooler is never read.
    lacking = [key for key in found["missing_keys"] if kind != "AutoModel" or "pooler" not in key]
    if lacking:
        raise ValueError(f"'{name}' has no trained weights for {min(lacking)}.{cure}")
    return model.to("cuda" if torch.cuda.is_available() else "cpu").eval()


def _unloadable(name: str, error: Exception) -> OSError:
    cause, where = str(error).strip().splitlines()[0], "folder" if os.path.isdir(name) else "name"
    return OSError(f"No model could be loaded from the {where} '{name}': {cause}")


def processor_of(name: str) -> Any:
    try:
        return transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise OSError(f"'{name}' has no image processor. Save the model's own there.") from error


def tokenizer_of(name: str) -> Any:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    # For a folder that has none, Transformers makes an empty one.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise ValueError(f"'{name}' has no tokenizer. Save the model's own there.")
    return tokenizer


def longest(model: Any, tokenizer: Any) -> int:
    """The most tokens that a model takes. RoBERTa and its kin count from after their padding."""
    limits = [tokenizer.model_max_length, getattr(model.config, "max_position_embeddings", None)]
    for name, part in model.named_modules():
        if name.endswith("position_embeddings") and getattr(part, "padding_idx", None) is not None:
            limits.append(part.num_embeddings - part.padding_idx - 1)
    return min(limit for limit in limits if limit is not None and limit > 0)

"""Which kind of model a user has given. No library is imported for a kind that is not in use."""

import numbers
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pij._base.checks import check_batch
from pij._base.formatting import either
from pij._inputs.containers import type_of
from pij._models.model import OUTPUTS, Hook, Model, Options
from pij._models.rows import Rows


class Function(Model):
    """A model with no layers that can be reached."""

    def __init__(self, function: Callable[[Any], Any], options: Options) -> None:
        super().__init__(options)
        self._function = function

    def _call(self, batch: Any, mask: np.ndarray | None, hooks: Mapping[str, Hook]) -> Any:
        return self._function(*batch) if isinstance(batch, tuple) else self._function(batch)


class _Estimator(Function):
    """A fitted scikit-learn classifier."""

    def __init__(self, model: Any, options: Options) -> None:
        scores = {"predict_proba": "probabilities", "decision_function": "logits"}
        method = next((name for name in scores if hasattr(model, name)), None)
        if method is None or not hasattr(model, "classes_"):
            raise ValueError(
                f"This {type_of(model)} is not a fitted classifier with {either([*scores])}."
            )
        super().__init__(getattr(model, method), replace(options, outputs=scores[method]))
        self.classes = self.classes or [*map(str, model.classes_)]

    def rows(self, x: Any, mask: Any = None) -> Rows:
        """Whole numbers are features here, and never tokens."""
        whole = isinstance(x, np.ndarray) and x.dtype.kind in "iub"
        return Rows(x.astype(float) if whole else x, mask)


def options(outputs: str, next_tokens: Iterable[str | int] | None, batch: int | None) -> Options:
    check_batch(batch)
    if outputs not in OUTPUTS:
        raise ValueError(f"outputs must be {either([*map(repr, OUTPUTS)])}, not {outputs!r}.")
    if next_tokens is None:
        return Options(outputs, None, batch)
    listed = [next_tokens] if isinstance(next_tokens, str | int) else next_tokens
    tokens = tuple(int(t) if isinstance(t, numbers.Integral) else t for t in listed)
    if len(tokens) < 2 or len({*tokens}) < len(tokens):
        raise ValueError(f"next_tokens must be two or more different tokens, not {[*tokens]}.")
    return Options(outputs, tokens, batch)


def adapt(model: Any, options: Options, tokenizer: Any = None) -> Model:
    """Wrap a model in the `Model` of its library."""
    is_pipeline = _is(model, "transformers.pipelines.base", "Pipeline")
    if is_pipeline or _is(model, "transformers.modeling_utils", "PreTrainedModel"):
        from pij._models.hugging_face import Transformer

        return Transformer(model, options, tokenizer)
    if tokenizer is not None:
        raise ValueError(f"tokenizer= is for a Transformers model, not a {type_of(model)}.")
    if _is(model, "torch.nn", "Module"):
        from pij._models.pytorch import PyTorch

        return PyTorch(model, options)
    if _is(model, "flax.linen", "Module") or _is(model, "flax.nnx", "Module"):
        from pij._models.flax_modules import NNX, Linen

        return (Linen if _is(model, "flax.linen", "Module") else NNX)(model, options)
    if hasattr(model, "fit") and not callable(model):
        return _Estimator(model, options)
    if not callable(model) or isinstance(model, type):
        raise ValueError(
            "model must be a PyTorch or Flax module, a Transformers model or pipeline, a "
            f"scikit-learn classifier, or a function from a batch to logits, not {type_of(model)}."
        )
    return Function(model, options)


def _is(model: Any, module: str, kind: str) -> bool:
    return module in sys.modules and isinstance(model, getattr(sys.modules[module], kind))

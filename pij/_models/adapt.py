"""Which kind of model a user has given. No library is imported for a kind that is not in use."""

import sys
from typing import Any

from pij._inputs.containers import type_of
from pij._models.editing import Editable
from pij._models.functions import Decider, Estimator, Function, Scorer
from pij._models.model import Model
from pij._models.options import DECISIONS, Options


def adapt(model: Any, options: Options, tokenizer: Any = None) -> Model:
    """Wrap a model in the `Model` of its library."""
    is_module = _is(model, "torch.nn", "Module")
    if _is(model, "transformers.pipelines.base", "Pipeline") or (
        is_module and _is_transformer(model)
    ):
        from pij._models import hugging_face, language

        if hugging_face.is_zero_shot(model):
            return hugging_face.ZeroShot(model, options)
        kind = hugging_face.Transformer if options.next_tokens is None else language.LanguageModel
        return kind(model, options, tokenizer)
    if tokenizer is not None:
        raise ValueError(f"tokenizer= is for a Transformers model, not a {type_of(model)}.")
    if _is(model, "sentence_transformers", "SentenceTransformer"):
        from pij._models.encoders import SentenceEncoder

        return SentenceEncoder(model, options)
    if _is(model, "sentence_transformers", "CrossEncoder"):
        return Function(lambda pairs: model.predict(pairs, activation_fn=lambda z: z), options)
    if options.outputs == DECISIONS and callable(model):
        if is_module:
            raise ValueError('outputs="decisions" is for a function. Wrap the module in one.')
        return Estimator(Decider(model), options)
    if is_module:
        from pij._models.pytorch import PyTorch

        return PyTorch(model, options)
    if _is(model, "flax.linen", "Module") or _is(model, "flax.nnx", "Module"):
        from pij._models.flax_modules import NNX, Linen

        return (Linen if _is(model, "flax.linen", "Module") else NNX)(model, options)
    if hasattr(model, "predict") and not callable(model):
        return Estimator(model, options)
    if hasattr(model, "predict_proba") and not callable(model):
        return Scorer(model, options)
    if not callable(model) or isinstance(model, type):
        raise ValueError(
            "model must be a PyTorch or Flax module, a Transformers model or pipeline, a fitted "
            f"estimator with predict, or a function from a batch to scores, not {type_of(model)}."
        )
    return Function(model, options)


def editable(model: Model) -> Editable | None:
    """None for a model that has no layers to reach, such as a function or an estimator."""
    if _is(model, "pij._models.pytorch", "PyTorch"):
        from pij._models.pytorch_editing import EditablePyTorch

        return EditablePyTorch(model)
    if _is(model, "pij._models.flax_modules", "Linen") or _is(
        model, "pij._models.flax_modules", "NNX"
    ):
        from pij._models.flax_editing import EditableLinen, EditableNNX

        return (EditableNNX if hasattr(model, "given") else EditableLinen)(model)
    return None


def _is_transformer(module: Any) -> bool:
    """Whether it is a model of Transformers, perhaps compiled, spread over devices or adapted."""
    from pij._models.pytorch import unwrapped

    inner = unwrapped(module)
    return _is(inner, "transformers.modeling_utils", "PreTrainedModel") or _is(
        inner, "peft", "PeftModel"
    )


def _is(model: Any, module: str, kind: str) -> bool:
    return module in sys.modules and isinstance(model, getattr(sys.modules[module], kind))

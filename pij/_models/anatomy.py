"""The heads and branches of a Transformer's blocks, found by what it computes and not by name.

Attention ends in a product with the shape [rows, heads, tokens, width of a head]. The module that
is given that product with its heads side by side is the block's output projection: its input holds
the heads, and its output is the attention branch. The MLP branch is the output of the last linear
layer after it.
"""

import contextlib
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from pij._models.parts import BLOCKS, BRANCHES, HEADS, Part
from pij._models.pytorch import PyTorch
from pij._models.rows import Rows

_PRODUCTS = {"scaled_dot_product_attention", "matmul", "__matmul__", "bmm", "einsum"}


class _Watcher(torch.overrides.TorchFunctionMode):
    """Keeps the latest product of arrays."""

    product: Any = None

    def __torch_function__(self, call: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = call(*args, **(kwargs or {}))
        if getattr(call, "__name__", "") in _PRODUCTS and result.ndim > 2:
            self.product = result
        return result

    def heads_in(self, given: torch.Tensor) -> int:
        """How many heads of that product lie side by side in `given`; 0 if it is something else."""
        product = self.product
        if product is None or given.ndim != 3 or product.numel() != given.numel():
            return 0
        if product.shape[-2] != given.shape[1]:
            return 0
        heads = product.reshape(len(given), -1, *product.shape[-2:])
        return heads.shape[1] * torch.equal(heads.transpose(1, 2).flatten(2), given)


def parts(model: PyTorch, x: Rows, row: int, kinds: Sequence[str]) -> list[Part]:
    """Those of these kinds, block by block. The blocks must have been traced on that row."""
    rows = np.array([row])
    blocks = model.blocks(x.batch(rows)[0])
    projections: dict[int, dict[str, int]] = {block: {} for block in range(len(blocks))}
    last: dict[int, str | None] = {}
    watcher, experts = _Watcher(), dict[int, str]()
    sizes = [math.prod(model.traced[name].shape[1:]) for name in blocks]

    def before(block: int, name: str, module: Any, inputs: Any) -> None:
        alone = len(inputs) == 1 and isinstance(inputs[0], torch.Tensor)
        if alone and (heads := watcher.heads_in(inputs[0])):
            projections[block][name], watcher.product = heads, None

    def after(block: int, name: str, module: Any, inputs: Any, output: Any) -> None:
        if any(one.ndim > 2 for one in module.parameters(recurse=False)):
            experts.setdefault(block, name)
        # Some models run it on a flat list of tokens. Nothing may be added to a mixture of experts.
        is_whole = isinstance(output, torch.Tensor) and output.numel() == sizes[block]
        last[block] = name if is_whole and experts.get(block, name) == name else None

    with contextlib.ExitStack() as stack:
        for block, prefix in enumerate(blocks):
            for name, module in model.parts[prefix].named_modules(prefix=prefix):
                if getattr(getattr(module, "weight", None), "ndim", 0) == 2 or any(
                    one.ndim > 1 for one in module.parameters(recurse=False)
                ):
                    first, second = (functools.partial(f, block, name) for f in (before, after))
                    stack.enter_context(module.register_forward_pre_hook(first))
                    stack.enter_context(module.register_forward_hook(second))
        stack.enter_context(watcher)
        model.raw(x, rows)
    found = []
    for block, name in enumerate(blocks):
        if {*kinds} != {BLOCKS}:
            if len(projections[block]) != 1:
                raise ValueError(
                    f"In the block '{name}' pij finds {len(projections[block])} attention layers "
                    "whose heads go straight into one linear layer, and needs one. Load the model "
                    'with attn_implementation="eager", or use layers="blocks", or name the layers.'
                )
            ((projection, heads),) = projections[block].items()
        if HEADS in kinds:
            found.append(Part(projection, block, "head", heads))
        if BRANCHES in kinds:
            if (mlp := last.get(block)) in (None, projection):
                raise ValueError(
                    f"The block '{name}' does not end in a plain MLP. Use 'heads' or 'blocks'."
                )
            found += [Part(projection, block, "attention"), Part(str(mlp), block, "MLP")]
        if BLOCKS in kinds:
            found.append(Part(name, block, "block"))
    return found

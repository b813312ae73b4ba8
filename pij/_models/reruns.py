"""Running a batch of a PyTorch model again with parts of it taken from the batch's edits.

What a patch cannot change is not run again: the blocks before it, in a causal language model the
tokens before the first that differs, and the logits of words that are no answer. Each of those
savings is used only where it gives the model's own outputs.
"""

import contextlib
import copy
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from pij._models import replay
from pij._models.parts import Part
from pij._models.pytorch import PyTorch, mapped
from pij._models.rows import Rows

Alter = Callable[[torch.Tensor], torch.Tensor]  # Of a part, [rows, tokens, width].
Pair = tuple[np.ndarray, np.ndarray]  # An array for the rows, and one for their edits.
Patch = tuple[Part, int | None, Pair]  # With a head, and each token's source there, or -1.


class _Suffixes:
    """A causal language model's scores, from the keys and values of each row's first tokens."""

    def __init__(self, model: Any, x: Any, rows: np.ndarray, starts: np.ndarray) -> None:
        self._model, self._starts, self._cache = model, starts, None
        self._mask = np.arange(starts.max()) >= (starts.max() - starts)[:, None]
        self._head = model.base.get_output_embeddings()
        # Transformers renamed it within version 5.
        is_new = "cache" in inspect.signature(model.base.forward).parameters
        self._name = "cache" if is_new else "past_key_values"
        if starts.any():
            ids = np.zeros(self._mask.shape, int)
            ids[self._mask] = np.concatenate(
                [
                    x.tokens["input_ids"][row][:start]
                    for row, start in zip(rows, starts, strict=True)
                ]
            )
            with replay.replaced(self._head, lambda hidden: hidden[:, -1:, :1]):
                places = (self._mask.cumsum(axis=1) - 1).clip(0)
                self._cache = self._call(ids, self._mask, places)[self._name]

    def _call(self, ids: np.ndarray, mask: np.ndarray, places: np.ndarray) -> Any:
        batch = {"input_ids": ids, "attention_mask": 1 * mask, "position_ids": places}
        batch = {name: self._model.tensor(part) for name, part in batch.items()}
        if (cache := copy.copy(self._cache)) is not None:  # A run adds to its layers.
            cache.layers = [*map(copy.copy, cache.layers)]
        with self._model.running():
            return self._model.module(**batch, **{self._name: cache}, use_cache=True)

    def of(self, x: Any, rows: np.ndarray) -> Callable[[], torch.Tensor]:
        """For rows that start so. Their logits are right but for a constant in each row."""
        answers = [self._model.answer_tokens(x, row) for row in rows]
        most = max(len(own) for row in answers for own in row)
        listed = [[[t for (t,) in own] + [-1] * (most - len(own)) for own in a] for a in answers]
        tokens, left = self._model.tensor(np.array(listed)), x.lengths[rows] - self._starts
        places = self._starts[:, None] + np.minimum(np.arange(left.max()), left[:, None] - 1)
        ids = np.take_along_axis(x.batch(rows)[0]["input_ids"], places, axis=1)
        mask = np.c_[self._mask, np.arange(left.max()) < left[:, None]]

        def few(hidden: torch.Tensor) -> torch.Tensor:
            last, flat = hidden[np.arange(len(rows)), left - 1], tokens.flatten(1)
            logits = torch.einsum("rd,rad->ra", last, self._head.weight[flat])
            return (logits if self._head.bias is None else logits + self._head.bias[flat])[:, None]

        def scores() -> torch.Tensor:
            with replay.replaced(self._head, few):
                logits = self._call(ids, mask, places)["logits"].float().reshape(tokens.shape)
            return logits.masked_fill(tokens < 0, -torch.inf).logsumexp(dim=2)

        return scores


class Reruns:
    """A batch and its edits, which are its two sides.

    Attributes:
        outputs: Of both sides as they are.
    """

    def __init__(
        self,
        model: PyTorch,
        sides: Sequence[tuple[Rows, np.ndarray]],
        parts: Sequence[Part],
        starts: np.ndarray,
        is_right: Callable[[np.ndarray], bool],
        differentiates: bool = False,
    ) -> None:
        """`starts` is each row's first token that can matter. `is_right` checks the first side."""
        self._model, self._parts = model, parts
        names = model.blocks(sides[0][0].batch(sides[0][1][:1])[0])
        self._blocks = [model.parts[name] for name in names]
        if getattr(model, "is_causal", False):
            # A model may refuse a cache or positions in any way, and an answer may be long.
            with contextlib.suppress(Exception):
                suffixes = _Suffixes(model, *sides[0], starts)
                self._starts, self._scores = starts, [suffixes.of(*side) for side in sides]
                if self._record(is_right, differentiates):
                    return
        self._starts = 0 * starts
        self._scores = [functools.partial(model.scores, *side) for side in sides]
        if not self._record(is_right, differentiates):
            self._blocks = []
            self._record(is_right, differentiates)

    def _record(self, is_right: Callable[[np.ndarray], bool], differentiates: bool) -> bool:
        self._values: list[dict[Part, torch.Tensor]] = [{}, {}]
        self._nudges: list[dict[Part, torch.Tensor]] = [{}, {}]
        self._recordings, self._graphs = [replay.Recording(), replay.Recording()], {}

        def keep(side: int, part: Part, values: torch.Tensor) -> torch.Tensor:
            if part not in self._values[side]:
                self._values[side][part] = values.detach().clone()
            if not differentiates:
                return values
            zeros = torch.zeros_like(self._values[side][part], requires_grad=True)
            return _with_start(
                values, lambda v: v + self._nudges[side].setdefault(part, zeros), zeros
            )

        with self._model.differentiating() if differentiates else contextlib.nullcontext():
            for side in (1, 0):  # The side that is checked would meet what the other has left.
                alters = {part: functools.partial(keep, side, part) for part in self._parts}
                with self._recordings[side].of(self._blocks, self._blocks), self._altered(alters):
                    self._graphs[side] = self._scores[side]()
        self.outputs = tuple(self._graphs[side].detach().double().cpu().numpy() for side in (0, 1))
        with self._recordings[0].replaying(self._blocks[:-1]):
            again = self._scores[0]().cpu().numpy()
        return is_right(self.outputs[0]) and is_right(again)

    @contextlib.contextmanager
    def _altered(self, alters: Mapping[Part, Alter]) -> Iterator[None]:
        def first(alter: Alter, arrays: Any) -> Any:
            left = [alter]

            def one(values: torch.Tensor) -> torch.Tensor | None:
                if not left:
                    return None
                return left.pop()(values.reshape(len(self._starts), -1, values.shape[-1])).reshape(
                    values.shape
                )

            return mapped(arrays, one)

        with contextlib.ExitStack() as stack:
            for part, alter in alters.items():
                module = self._model.parts[part.layer]
                register = (
                    module.register_forward_pre_hook if part.heads else module.register_forward_hook
                )
                stack.enter_context(register(lambda *given, alter=alter: first(alter, given[-1])))
            yield

    def _rerun(self, side: int, alters: Mapping[Part, Alter]) -> torch.Tensor:
        skipped = min(0 if p.block is None else p.block + (p.kind == "block") for p in alters)
        with self._recordings[side].replaying(self._blocks[:skipped]), self._altered(alters):
            return self._scores[side]()

    def _sources(self, side: int, part: Part, sources: Pair) -> tuple[torch.Tensor, torch.Tensor]:
        """Which of a side's tokens are patched [rows, tokens, 1], and what with."""
        own, theirs = self._values[side][part], self._values[1 - side][part]
        index = np.pad(sources[side], [(0, 0), (0, own.shape[1])], constant_values=-1)
        places = self._starts[:, None] + np.arange(own.shape[1])
        index = self._model.tensor(np.take_along_axis(index, places, 1) - self._starts[:, None])
        rows = torch.arange(len(own), device=own.device)[:, None]
        return (index >= 0)[..., None], theirs[rows, index.clamp(min=0)]

    def difference(self, side: int, part: Part, sources: Pair) -> torch.Tensor:
        """What a patch adds to a side, [rows, tokens, width]."""
        chosen, theirs = self._sources(side, part, sources)
        return torch.where(chosen, theirs - self._values[side][part], 0).float()

    def differs(self, positions: Sequence[Pair]) -> np.ndarray:
        """Whether each patch changes anything, [sites, positions], as in `screen`."""
        found = []
        for part in self._parts:
            each = [[self.difference(side, part, one) for side in (0, 1)] for one in positions]
            sizes = [sum(d.abs().sum(dim=(0, 1)) for d in both) for both in each]
            found.append(torch.stack(sizes).view(len(sizes), max(part.heads, 1), -1).any(dim=2).T)
        return torch.cat(found).cpu().numpy()

    def patched(self, side: int, patches: Sequence[Patch]) -> np.ndarray:
        """The outputs of one side with all those patches at once."""
        each: dict[Part, list[Any]] = {}
        for part, head, sources in patches:
            chosen, theirs = self._sources(side, part, sources)
            if head is not None:
                heads = torch.arange(theirs.shape[2], device=theirs.device) * part.heads
                chosen = chosen & (heads // theirs.shape[2] == head)
            each.setdefault(part, []).append((chosen, theirs))
        alters = {part: functools.partial(_overlaid, own) for part, own in each.items()}
        return self._rerun(side, alters).double().cpu().numpy()

    def screen(self, weights: np.ndarray, positions: Sequence[Pair]) -> np.ndarray:
        """First-order effects of each patch on weights × outputs, [2, rows, sites, positions].

        The sites are the parts, with one for each head. It needs `differentiates`, and works once.
        """
        sides = []
        for side in (0, 1):
            graph, nudges = self._graphs.pop(side), self._nudges[side]
            leaves, slopes = [nudges[part] for part in self._parts], None
            if graph.requires_grad:
                outer = graph.new_tensor(weights)
                slopes = torch.autograd.grad(graph, leaves, outer, materialize_grads=True)
            sites = []
            for part, slope in zip(self._parts, slopes or leaves, strict=True):
                shape = len(slope), -1, max(part.heads, 1), slope.shape[2] // max(part.heads, 1)
                each = (self.difference(side, part, one) * slope.detach() for one in positions)
                sites.append(torch.stack([one.view(shape).sum(dim=(1, 3)) for one in each], dim=2))
            sides.append(torch.cat(sites, dim=1).cpu().numpy())
        self._nudges = []
        return np.nan_to_num(np.stack(sides))

    def projected(
        self, side: int, part: Part, sources: Pair, basis: np.ndarray, differentiates: bool
    ) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        """The outputs with only a subspace patched, and the way back to its basis [width, rank]."""
        with self._model.differentiating() if differentiates else contextlib.nullcontext():
            difference = self.difference(side, part, sources)
            leaf = difference.new_tensor(basis).requires_grad_(differentiates)
            added = difference @ leaf @ leaf.T

            def alter(values: torch.Tensor) -> torch.Tensor:
                return _with_start(values, lambda own: own + added.to(own), added)

            scores = self._rerun(side, {part: alter})

        def pull(outer: np.ndarray) -> np.ndarray:
            if not scores.requires_grad:
                raise ValueError(f"No gradient goes from the output back to '{part.layer}'.")
            return torch.autograd.grad(scores, leaf, scores.new_tensor(outer))[0].cpu().numpy()

        return scores.detach().cpu().numpy(), pull


def _with_start(values: torch.Tensor, alter: Alter, like: torch.Tensor) -> torch.Tensor:
    """Alters as many tokens as `like` has. A long answer is run after the text, and stays."""
    return torch.cat([alter(values[:, : like.shape[1]]), values[:, like.shape[1] :]], dim=1)


def _overlaid(patches: list[Any], values: torch.Tensor) -> torch.Tensor:
    for chosen, theirs in patches:
        values = _with_start(values, functools.partial(torch.where, chosen, theirs), theirs)
    return values


@contextlib.contextmanager
def arbitrary_answers(model: PyTorch, x: Rows, row: int, seed: int) -> Iterator[None]:
    """A block in which the last linear layer reads its inputs with random signs."""
    called: list[Any] = []
    with contextlib.ExitStack() as stack:
        for module in model.module.modules():
            if any(one.ndim > 1 for one in module.parameters(recurse=False)):
                stack.enter_context(module.register_forward_hook(lambda m, *_: called.append(m)))
        model.raw(x, np.array([row]))

    def scramble(_: Any, inputs: Any) -> Any:
        signs = np.random.default_rng(seed).choice([-1.0, 1.0], inputs[0].shape[-1])
        return inputs[0] * inputs[0].new_tensor(signs), *inputs[1:]

    with called[-1].register_forward_pre_hook(scramble):
        yield

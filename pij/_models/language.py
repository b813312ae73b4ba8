"""Language models, whose classes are answers. An answer's score is its log-probability.

A causal model answers after the text, a masked one at its mask, and an encoder-decoder at the start
of its output. Answers of several tokens are scored by teacher forcing, and a set by its total.
"""

import functools
from typing import Any

import numpy as np
import torch

from pij._models.hugging_face import Transformer
from pij._models.model import Hooks, as_array, check_numbers
from pij._models.options import LOGITS, Answer
from pij._models.outputs import CLASSES, Declared
from pij._models.rows import Rows, Tokenised

_CONTEXT = 8  # The tokens before an answer that may decide how it is split.

Tokens = tuple[int, ...]


class LanguageModel(Transformer):
    def _declare(self) -> None:
        base = self.base
        if base.get_output_embeddings() is None or base.main_input_name != "input_ids":
            raise ValueError(f"next_tokens is for a language model, not {type(base).__name__}.")
        self._refuse_unless("TextGenerationPipeline", "FillMaskPipeline")
        self._masked, self._decodes = not base.can_generate(), base.config.is_encoder_decoder
        self.is_causal = not (self._masked or self._decodes)
        self._after = functools.cache(self._tokens_after)
        self.declared = Declared(self.options.classes, CLASSES, LOGITS)

    def rows(self, x: Any, mask: Any = None) -> Rows:
        rows = super().rows(x, mask)
        if not isinstance(rows, Tokenised):
            raise ValueError("For a language model, x must be texts, chats, or their tokens alone.")
        if not self._masked:  # As in generation.
            rows.tokens = {"input_ids": rows.tokens["input_ids"]}
            return rows
        for row, ids in enumerate(rows.tokens["input_ids"]):
            if (count := np.count_nonzero(np.equal(ids, self.tokenizer.mask_token_id))) != 1:
                raise ValueError(
                    f"Row {row:,} of x has {count} masks, and a masked model is read at one. Put "
                    f"{self.tokenizer.mask_token} where the answer goes."
                )
        return rows

    def answer_tokens(self, x: Any, row: int) -> list[list[Tokens]]:
        """The tokens of each answer of each class."""
        ids, spaced = [*map(int, x.tokens["input_ids"][row])], False
        if self._masked:  # RoBERTa's mask swallows the space before it, which the answer needs.
            ids = ids[: ids.index(self.tokenizer.mask_token_id)]
            spaced = f" {self.tokenizer.mask_token}" in (x.text(row) or "")
        context = () if self._decodes else tuple(ids[-_CONTEXT:])
        given = self.options.answers(row)
        found = [sorted({self._after(context, spaced, one) for one in own}) for own in given]
        if len({tokens for own in found for tokens in own}) < sum(map(len, found)):
            raise ValueError(f"Two classes of next_tokens have the same tokens: {given}.")
        return found

    def _tokens_after(self, context: Tokens, spaced: bool, answer: Answer) -> Tokens:
        """Those that the text gains with the answer; or if that changes the text's, its own."""
        if isinstance(answer, int):
            check_numbers([answer], self.base.config.get_text_config().vocab_size)
            return (answer,)
        tokenizer = self.tokenizer
        text = tokenizer.decode(context, clean_up_tokenization_spaces=False)
        text, written = (text.rstrip(), f" {answer.lstrip()}") if spaced else (text, answer)
        encoded = tokenizer([text, text + written, written], add_special_tokens=False)
        before, whole, alone = encoded["input_ids"]
        continues = len(whole) > len(before) and whole[: len(before)] == before
        tokens = tuple(whole[len(before) :] if continues else alone)
        pieces = [tokenizer.decode([token]) for token in tokens]
        if not tokens or (tokenizer.unk_token_id in tokens and tokenizer.unk_token not in answer):
            raise ValueError(f"The tokenizer does not know the answer {answer!r}: it is {pieces}.")
        if self._masked and len(tokens) > 1:
            raise ValueError(f"A mask holds one token, and the answer {answer!r} is {pieces}.")
        return tokens

    @functools.cached_property
    def _opening(self) -> list[int]:
        """The tokens with which an encoder-decoder's every output starts."""
        settings = self.base.generation_config
        start = settings.decoder_start_token_id
        forced = settings.forced_bos_token_id
        if forced is None and self._tokenizer is not None:
            first = self._tokenizer(text_target="a")["input_ids"][0]
            forced = first if first == self._tokenizer.bos_token_id else None
        start = self.base.config.decoder_start_token_id if start is None else start
        return [start] if forced is None else [start, forced]

    def own(self, x: Rows, row: int) -> np.ndarray:
        single = np.array([row])
        return as_array(self._scores(x, single, *x.batch(single), {}, shortened=False))[0]

    def scores(self, x: Rows, rows: np.ndarray) -> torch.Tensor:
        return self._scores(x, rows, *x.batch(rows), {})

    def _run(self, x: Rows, rows: np.ndarray, batch: Any, mask: Any, hooks: Hooks) -> np.ndarray:
        return as_array(self._scores(x, rows, batch, mask, hooks))

    def _scores(
        self, x: Rows, rows: np.ndarray, batch: Any, mask: Any, hooks: Hooks, shortened: bool = True
    ) -> torch.Tensor:
        """The hooks see the text alone. What they change is laid over it in the further runs."""
        answers = [self.answer_tokens(x, row) for row in rows]
        changed: dict[str, Any] = {}

        def record(name: str, arrays: list[np.ndarray]) -> Any:
            changed[name] = hooks[name](arrays)
            return changed[name]

        recording = {name: functools.partial(record, name) for name in hooks}
        first = self._next(batch, mask, [()] * len(rows), recording, shortened)
        again = {n: functools.partial(_overlaid, new, mask) for n, new in changed.items() if new}
        classes = []
        for place in range(len(answers[0])):
            totals = []
            for turn in range(max(len(own[place]) for own in answers)):
                each = [own[place][turn] if turn < len(own[place]) else () for own in answers]
                logs = first
                if max(map(len, each)) > 1:
                    logs = self._next(batch, mask, [one[:-1] for one in each], again, shortened)
                totals.append(_total(logs, each))
            classes.append(torch.stack(totals).logsumexp(dim=0))
        return torch.stack(classes, dim=1)

    def _next(
        self, batch: Any, mask: np.ndarray, begun: list[Tokens], hooks: Hooks, shortened: bool
    ) -> torch.Tensor:
        """Log-probabilities [rows, 1 + longest, vocabulary], before and after each begun token."""
        more, rows = max(map(len, begun)), np.arange(len(mask))[:, None]
        tails = np.array([[*one, *[0] * (more - len(one))] for one in begun], int)
        steps = np.arange(more + 1)[None]
        if self._decodes:
            ids = np.c_[np.tile(self._opening, (len(mask), 1)), tails]
            batch, places = batch | {"decoder_input_ids": ids}, len(self._opening) - 1 + steps
        elif self._masked:
            ids = batch["input_ids"]
            places = ((ids == self.tokenizer.mask_token_id) & mask).argmax(axis=1)[:, None]
        else:
            lengths = mask.sum(axis=1, keepdims=True)
            ids, places = np.pad(batch["input_ids"], [(0, 0), (0, more)]), lengths - 1 + steps
            ids[rows, places[:, 1:]] = tails
            batch, mask = {"input_ids": ids}, np.arange(ids.shape[1]) < lengths + more
        # From the end, since a tuned prompt may be put before the text.
        where = rows, places - ids.shape[1]
        batch = batch if self._masked else batch | {"use_cache": False}
        picked = []

        def pick(_: Any, inputs: Any) -> Any:
            """Scores at every place would cost as much as the rest of the model."""
            picked.append(shortened and inputs[0].ndim == 3)
            return inputs[0][where] if picked[-1] else None

        with self.base.get_output_embeddings().register_forward_pre_hook(pick):
            logits = self._call(batch, mask, hooks)["logits"]
        logits = logits if any(picked) else logits[where]
        return torch.log_softmax(logits.float(), dim=-1)


def _total(logs: torch.Tensor, answers: list[Tokens]) -> torch.Tensor:
    """The log-probability of each row's answer, or -inf if it has none."""
    ids = [[*one, *[-1] * (logs.shape[1] - len(one))] for one in answers]
    tokens = torch.tensor(ids, device=logs.device)
    each = logs.gather(2, tokens.clamp(min=0)[..., None])[..., 0].masked_fill(tokens < 0, 0)
    return each.sum(dim=1).masked_fill(tokens[:, 0] < 0, -torch.inf)


def _overlaid(recorded: Any, mask: np.ndarray, arrays: list[np.ndarray]) -> list[Any]:
    """A layer's outputs, with those recorded for the text alone at the text's own tokens."""
    found = [array.copy() for array in arrays]
    for old, array in zip(recorded, found, strict=True):
        if old is not None:
            real = mask if old.shape[:2] == mask.shape else ...
            array[tuple(map(slice, old.shape))][real] = old[real]
    return found

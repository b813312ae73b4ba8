"""GPT-2's heads for indirect objects (Wang et al. 2023), beside a loop over all 144 and nnsight.

Both rivals run the 48 prompts in one batch, and compute only the two answers' logits.
"""

import argparse
import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import nnsight
import numpy as np
import torch
import transformers

import pij
from benchmarks import measuring
from experiments.store import write_json

_NAME, _PAIRS, _WIDTH = "openai-community/gpt2", 24, 64
_NAMES = "Mary John Tom James Dan Martin Amy Sarah Paul Anna Mark Laura Kate Peter Alice David"
_FRAMES = (
    "When {} and {} went to the store, {} gave a drink to",
    "After {} and {} went to the park, {} gave a ball to",
    "When {} and {} got to the school, {} handed a book to",
)
_KNOWN = {(8, 6): 1, (9, 9): 1, (10, 7): -1, (11, 10): -1}


def _prompts(rng: np.random.Generator) -> tuple[list[str], list[list[str]]]:
    """In each pair the giver is the first name, and then the second."""
    texts, answers = [], []
    for number in range(_PAIRS):
        names = rng.choice(_NAMES.split(), 2, replace=False).tolist()
        texts += [_FRAMES[number % len(_FRAMES)].format(*names, giver) for giver in names]
        answers += [[f" {name}" for name in names]] * 2
    return texts, answers


class _Rivals:
    def __init__(self, model: Any, tokenizer: Any, texts: list[str], answers: Any) -> None:
        self._body, self._ids = model.transformer, tokenizer(texts, return_tensors="pt").input_ids
        tokens = torch.tensor([[tokenizer(one).input_ids[0] for one in own] for own in answers])
        self._reader = model.lm_head.weight[tokens].diff(dim=1)[:, 0].detach()
        self._other = torch.arange(len(texts)) ^ 1

    def _score(self, hidden: torch.Tensor) -> torch.Tensor:
        return (hidden[:, -1] * self._reader).sum(dim=1)

    def _share(self, own: torch.Tensor, patched: torch.Tensor) -> float:
        whole = own[self._other] - own
        return float(((patched - own) * whole.sign()).sum() / whole.abs().sum())

    @torch.no_grad()
    def loop(self) -> np.ndarray:
        projections, kept = [block.attn.c_proj for block in self._body.h], []
        with contextlib.ExitStack() as stack:
            for one in projections:
                stack.enter_context(one.register_forward_pre_hook(lambda _, z: kept.append(z[0])))
            own = self._score(self._body(self._ids, use_cache=False)[0])
        shares = np.zeros((12, 12))
        for block, head in np.ndindex(shares.shape):
            new, part = kept[block].clone(), slice(head * _WIDTH, (head + 1) * _WIDTH)
            new[..., part] = kept[block][self._other, :, part]
            with projections[block].register_forward_pre_hook(lambda *_, new=new: new):
                patched = self._score(self._body(self._ids, use_cache=False)[0])
            shares[block, head] = self._share(own, patched)
        return shares

    @torch.no_grad()
    def traced(self, heads: list[tuple[int, int]]) -> list[float]:
        """nnsight can take the other rows within one run."""
        wrapped, shares = nnsight.NNsight(self._body), []
        own = self._score(self._body(self._ids, use_cache=False)[0])
        for block, head in heads:
            part = slice(head * _WIDTH, (head + 1) * _WIDTH)
            with wrapped.trace(self._ids, use_cache=False):
                values = wrapped.h[block].attn.c_proj.input
                values[..., part] = values[self._other, :, part]
                hidden = wrapped.ln_f.output.save()
            shares.append(self._share(own, self._score(hidden)))
        return shares


@contextlib.contextmanager
def _timed(seconds: dict[str, float], name: str) -> Iterator[None]:
    began = time.process_time()
    yield
    seconds[name] = time.process_time() - began
    print(f"{name}: {seconds[name]:.1f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="folder for result.json")
    options, seconds = parser.parse_args(), dict[str, float]()
    model = transformers.AutoModelForCausalLM.from_pretrained(_NAME).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(_NAME)
    texts, answers = _prompts(np.random.default_rng(0))
    concepts, pairs = {"giver": ["first", "second"] * _PAIRS}, np.arange(2 * _PAIRS).reshape(-1, 2)
    given = {"tokenizer": tokenizer, "next_tokens": answers, "layers": "heads", "positions": []}
    with _timed(seconds, "pij"):
        effects = pij.intervene(model, texts, concepts, pairs=pairs, **given)
    print(effects, effects.details(), sep="\n\n", flush=True)
    rivals, some = _Rivals(model, tokenizer, texts, answers), [(i, i) for i in range(12)]
    with _timed(seconds, "loop"):
        truth = rivals.loop()
    with _timed(seconds, "nnsight, for 12 heads of 144"):
        traced = rivals.traced(some)
    sites = effects.sites["giver"]
    chief = {divmod(int(i), 12) for i in np.argsort(-np.abs(truth).ravel())[:10]}
    ours = {(site.block, site.head): site.share.value for site in sites}
    found = {
        "chief heads found": len(chief & {*[*ours][:10]}),
        "largest error in them": max(abs(ours[head] - truth[head]) for head in chief),
        "largest error in all": max(abs(share - truth[head]) for head, share in ours.items()),
        "patched": sum(site.exact for site in sites),
        "known signs": all(np.sign(ours[head]) == sign for head, sign in _KNOWN.items()),
        "nnsight's error": float(np.abs(truth.diagonal() - traced).max()),
        "times as fast": seconds["loop"] / seconds["pij"],
    }
    print(found)
    write_json(options.out / "result.json", found | seconds | {"machine": measuring.machine()})
    effects.figures()["heads 1"].savefig(options.out / "heads.png", dpi=130)


if __name__ == "__main__":
    main()

"""Where DistilGPT-2 uses the number of a sentence's subject, beside patching by hand."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import pij
from benchmarks import measuring
from benchmarks.interventions import peers
from benchmarks.interventions.sentences import Agreements
from experiments.store import write_json

_NAME, _VERBS = "distilbert/distilgpt2", [" is", " are"]
_TEXTS, _BY_HAND = 600, 128


class _ByHand:
    """The model's blocks in a loop of our own, with no hook and nothing of pij."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self._body, self._tokenizer = model.transformer, tokenizer
        self._verbs = model.lm_head.weight[[tokenizer(verb).input_ids[0] for verb in _VERBS]]

    @torch.no_grad()
    def states(self, texts: list[str]) -> list[torch.Tensor]:
        ids = self._tokenizer(texts, return_tensors="pt").input_ids
        each = [self._body.wte(ids) + self._body.wpe.weight[: ids.shape[1]]]
        for block in self._body.h:
            each.append(block(each[-1]))
        return each[1:]

    def after(self, place: int) -> peers.Rest:
        def rest(values: torch.Tensor) -> torch.Tensor:
            for block in self._body.h[place + 1 :]:
                values = block(values)
            return self._body.ln_f(values[:, -1]) @ self._verbs.T

        return rest

    @torch.no_grad()
    def flips(self, texts: list[str], edited: list[str]) -> np.ndarray:
        """[blocks, tokens]."""
        own, theirs = self.states(texts), self.states(edited)
        before = self.after(len(own))(own[-1]).argmax(1)
        found = np.zeros((len(own), own[0].shape[1]))
        for place, token in np.ndindex(found.shape):
            patched = own[place].clone()
            patched[:, token] = theirs[place][:, token]
            found[place, token] = (self.after(place)(patched).argmax(1) != before).float().mean()
        return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="folder for result.json")
    options = parser.parse_args()
    model = transformers.AutoModelForCausalLM.from_pretrained(_NAME).eval()
    by_hand = _ByHand(model, transformers.AutoTokenizer.from_pretrained(_NAME))
    rng = np.random.default_rng(100)
    few, many = Agreements.draw(_BY_HAND, rng), Agreements.draw(_TEXTS, rng)
    shared: dict[str, Any] = {"layers": "all", "next_tokens": _VERBS}
    # So many rows that every one is patched by token too.
    exact = pij.intervene(model, few.texts(), few.concepts, edit=few.edit, rows=2000, **shared)
    estimated = pij.intervene(model, many.texts(), many.concepts, **shared)
    print(exact, estimated, sep="\n\n")
    result: dict[str, Any] = {"exact": exact.to_dict(), "estimated": estimated.to_dict()}
    for name, values in few.concepts.items():
        direct = by_hand.flips(few.texts(), few.texts(**{name: 1 - values}))
        ours = [
            [patch.flips.value for patch in one.positions[name]] for one in exact.layers.values()
        ]
        print(f"{name}, by hand:\n{direct.round(2)}\ndiffers by {np.abs(ours - direct).max():.4f}")
        result[name] = {"by_hand": direct.tolist()}
        for place, states in list(enumerate(by_hand.states(many.texts()[:300])))[1::3]:
            found = peers.compare(states, by_hand.after(place), many.concepts[name][:300], rng)
            result[name][f"peers in {place}"] = found
            print(place, {key: round(each["figure"], 2) for key, each in found.items()}, flush=True)
    write_json(options.out / "result.json", result | {"machine": measuring.machine()})
    exact.figures()["positions 1"].savefig(options.out / "positions.png", dpi=130)


if __name__ == "__main__":
    main()

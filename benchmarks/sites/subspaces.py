"""A subspace of rank 1 for a subject's number, beside pyvene's search and in a random network.

Both methods take 40 steps on batches of 16, of which pij spends half on its control, and
 one loop of our own scores both
bases on nouns that neither saw. pij's time includes its control, its scoring and its other figures.
"""

import argparse
import itertools
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyvene
import torch
import transformers

import pij
from benchmarks import measuring
from experiments.store import write_json
from pij._interventions import subspaces

_NAME, _VERBS, _SUBJECT = "distilbert/distilgpt2", [" is", " are"], 1
_NOUNS = """key author pilot farmer doctor teacher senator driver singer officer customer manager
dog cat student lawyer artist soldier worker player book car door king nurse writer bird horse
actor friend judge leader guard girl boy parent owner painter banker dancer"""
_PLACES = "near the table", "behind the house", "beside the road", "in the pictures"
_RATES = 5e-3, 5e-2  # pyvene gets the better of these on the scored pairs, and is timed for one.


def _texts(nouns: list[str]) -> list[str]:
    return [f"The {n}{s} {p}" for n, p in itertools.product(nouns, _PLACES) for s in ("", "s")]


@torch.no_grad()
def _scored(model: Any, ids: Any, verbs: Any, block: int, basis: Any) -> dict[str, float]:
    other, direction = torch.arange(len(ids)) ^ 1, torch.as_tensor(basis).flatten()

    def patch(_: Any, __: Any, hidden: torch.Tensor) -> None:
        own = hidden[:, _SUBJECT]
        own += ((own[other] - own) @ direction)[:, None] * direction

    def scores() -> torch.Tensor:
        return model.transformer(ids)[0][:, -1] @ model.lm_head.weight[verbs].diff(dim=0)[0]

    own = scores()
    with model.transformer.h[block].register_forward_hook(patch):
        new = scores()
    way, differ = 1 - 2 * (torch.arange(len(ids)) % 2), (own > 0) != (own[other] > 0)
    return {
        "share": float((new - own) @ way.float() / ((own[other] - own) @ way.float())),
        "agreement": float(((new > 0) == (own[other] > 0))[differ].float().mean()),
    }


def _pyvene(model: Any, ids: Any, verbs: Any, block: int, rate: float, seed: int) -> torch.Tensor:
    torch.manual_seed(seed)
    site = {"layer": block, "component": "block_output", "low_rank_dimension": 1}
    config = pyvene.IntervenableConfig([site], pyvene.LowRankRotatedSpaceIntervention)
    wrapped = pyvene.IntervenableModel(config, model.transformer)
    wrapped.disable_model_gradients()
    (rotation,) = wrapped.interventions.values()
    optimiser = torch.optim.Adam(rotation.parameters(), rate)
    for _ in range(2 * subspaces.STEPS):
        rows = torch.randperm(len(ids))[: subspaces.BATCH]
        base, source = {"input_ids": ids[rows]}, {"input_ids": ids[rows ^ 1]}
        hidden = wrapped(base, [source], {"sources->base": _SUBJECT})[1][0][:, -1]
        logits = hidden @ model.lm_head.weight[verbs].detach().T
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(logits, (rows ^ 1) % 2).backward()
        optimiser.step()
    return rotation.rotate_layer.weight.detach()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="folder for result.json")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(3))
    options, cases = parser.parse_args(), []
    model = transformers.AutoModelForCausalLM.from_pretrained(_NAME).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(_NAME)
    verbs = [tokenizer(verb).input_ids[0] for verb in _VERBS]
    single = [n for n in _NOUNS.split() if len(tokenizer(f" {n} {n}s").input_ids) == 2]
    for seed in options.seeds:
        nouns, block = (
            np.random.default_rng(seed).permutation(single).tolist(),
            1 + seed % 3,
        )
        given, scored = _texts(nouns[:24]), _texts(nouns[24:])
        ids, aside = (tokenizer(texts, return_tensors="pt").input_ids for texts in (given, scored))
        layer, count = f"transformer.h.{block}", len(given)
        study = {"x": given, "concepts": {"number": np.arange(count) % 2}, "tokenizer": tokenizer}
        study |= {"pairs": np.arange(count).reshape(-1, 2), "next_tokens": _VERBS, "seed": seed}
        study |= {"layers": [layer], "positions": [_SUBJECT], "rank": 1}
        torch.manual_seed(seed)
        untrained = transformers.AutoModelForCausalLM.from_config(model.config).eval()
        chance = pij.intervene(untrained, **study).layers[layer].subspaces["number"]
        began = time.process_time()
        ours = pij.intervene(model, **study).layers[layer].subspaces["number"]
        case: dict[str, Any] = {"block": block, "pij": {"seconds": time.process_time() - began}}
        case["pij"] |= _scored(model, aside, verbs, block, ours.basis)
        case["pij"] |= {"found": ours.found, "control": ours.control.value}
        began = time.process_time()
        bases = [_pyvene(model, ids, verbs, block, rate, seed) for rate in _RATES]
        seconds = (time.process_time() - began) / len(_RATES)
        each = [_scored(model, aside, verbs, block, basis) for basis in bases]
        case["pyvene"] = {"seconds": seconds} | max(each, key=lambda one: one["agreement"])
        case["random"] = {"found": chance.found, "share": str(chance.share)}
        case["random"]["control"] = str(chance.control)
        cases.append(case)
        print(case, flush=True)
    write_json(options.out / "result.json", {"machine": measuring.machine(), "cases": cases})


if __name__ == "__main__":
    main()

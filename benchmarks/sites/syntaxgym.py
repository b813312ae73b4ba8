"""How many of the ten chief heads the screen misses, on SyntaxGym's suites (Hu et al. 2020).

The truth is pij's own patch of every head, which the tests and `ioi` compare with a plain loop.
"""

import argparse
import json
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import transformers

import pij
from benchmarks import measuring
from experiments.store import write_json
from pij._interventions import screening

# Each suite's pairs of conditions, and the region that holds the answer.
_SUITES = {
    "number_prep": ([("match_sing", "match_plural")], 6),
    "number_src": ([("match_sing", "match_plural")], 7),
    "reflexive_prep_fem": ([("match_sing", "match_plural")], 7),
    "npi_src_any": ([("neg_pos", "pos_pos")], 8),
}


def _study(file: Path, conditions: list[tuple[str, str]], region: int) -> dict[str, Any]:
    texts, answers = [], []
    for item in json.loads(file.read_bytes())["items"]:
        words = {
            c["condition_name"]: [r["content"] for r in c["regions"]] for c in item["conditions"]
        }
        for pair in conditions:
            texts += [" ".join(filter(None, words[name][: region - 1])) for name in pair]
            own = [f" {words[name][region - 1]}" for name in pair]
            answers += [own if own[0] != own[1] else [own[0], " some"]] * 2
    concepts, pairs = {"form": np.arange(len(texts)) % 2}, np.arange(len(texts)).reshape(-1, 2)
    return {"x": texts, "concepts": concepts, "pairs": pairs, "next_tokens": answers}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="has the suites in DIR/syntaxgym")
    parser.add_argument("--out", type=Path, required=True, help="folder for result.json")
    parser.add_argument("--model", default="EleutherAI/pythia-160m")
    options, found = parser.parse_args(), {}
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype="float32").eval()
    for name, suite in _SUITES.items():
        given = _study(options.data / "syntaxgym" / f"{name}.json", *suite)
        ours = pij.intervene(model, **given, layers="heads", positions=[]).sites["form"]
        with mock.patch.object(screening, "CHIEF", len(ours)):
            truth = pij.intervene(model, **given, layers="heads", positions=[]).sites["form"]
        missed = {site.name for site in truth[:10]} - {site.name for site in ours[:10]}
        patched = sum(site.exact for site in ours)
        found[name] = {"missed": sorted(missed), "patched": patched, "heads": len(ours)}
        print(name, found[name], flush=True)
    write_json(options.out / "result.json", found | {"machine": measuring.machine()})


if __name__ == "__main__":
    main()

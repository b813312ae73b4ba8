"""Whether each layer of DistilBERT, from labels alone, agrees with the exact patch."""

import argparse
from pathlib import Path

import numpy as np

import pij
from benchmarks import measuring
from benchmarks.interventions import distilbert, peers, timing
from benchmarks.interventions.sentences import Opinions
from experiments.store import write_json

_PEER_ROWS, _PEER_BLOCKS = 300, (0, 2, 5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="folder for result.json")
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--texts", type=int, default=2000)
    options = parser.parse_args()
    pipeline, rng = distilbert.load(), np.random.default_rng(options.seed)
    data = Opinions.draw(options.texts, rng)
    texts = data.texts()
    with timing.beside_passes(pipeline.model, every=9) as cost:
        estimated = pij.intervene(pipeline, texts, data.concepts, layers="all")
    print(estimated, cost, sep="\n", flush=True)
    some = Opinions.draw(_PEER_ROWS, rng)
    exact = pij.intervene(
        pipeline, some.texts(), some.concepts, layers="all", edit=some.edit, rows=100, positions=[]
    )
    ours, truth = (
        np.array([[layer.flips[name] for name in data.concepts] for layer in each.layers.values()])
        for each in (estimated, exact)
    )
    errors, unused = np.abs(ours - truth)[..., 0], truth[..., 0] < 0.05
    print(f"exact patches:\n{truth[..., 0].round(2)}\nfrom labels:\n{ours[..., 0].round(2)}")
    print(
        f"{np.isfinite(errors).sum()} of {errors.size} cells answer; worst error "
        f"{np.nanmax(errors):.3f}; the unused reach {np.nanmax(ours[unused][:, 0]):.3f}, with "
        f"lower ends up to {np.nanmax(ours[unused][:, 1]):.3f}",
        flush=True,
    )
    states, others = distilbert.blocks(pipeline, some.texts()), {}
    for block in _PEER_BLOCKS:
        for name, codes in some.concepts.items():
            found = peers.compare(states[block], distilbert.after(pipeline, block), codes, rng)
            others[f"{block} {name}"] = found
            print(block, name, {k: round(v["figure"], 2) for k, v in found.items()}, flush=True)
    result = {"estimated": estimated.to_dict(), "exact": exact.to_dict(), "peers": others}
    write_json(options.out / "result.json", result | {"machine": measuring.machine(), "cost": cost})
    estimated.figures()["layers"].savefig(options.out / "layers.png", dpi=130)


if __name__ == "__main__":
    main()

"""Explain a face recogniser by clustered regions. Both presets are the paper's size."""

import argparse
import functools
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import pij
from experiments import command
from experiments.olivetti import faces, results, run
from experiments.store import FORMAT, write_json


def _run(options: argparse.Namespace) -> str:
    seeds = pij.start(options.seeds).seeds
    images, subject = faces.load(options.data)
    if options.embeddings is None:
        store, embedder = command.store(options, (images, subject)), faces.EMBEDDER
        embeddings = np.array(store.result("embeddings", lambda: faces.embed(images).tolist()))
    else:
        embeddings = faces.read_embeddings(options.embeddings, len(images))
        store, embedder = command.store(options, (images, subject, embeddings)), "your embeddings"
    one_seed = functools.partial(run.one_seed, images, subject, embeddings)
    found = [store.result(f"seed-{seed}", functools.partial(one_seed, seed)) for seed in seeds]
    content = {
        "settings": store.settings,
        "rows": len(images),
        "embedder": embedder,
        "seeds": found,
    }
    write_json(store.folder / "result.json", {"format": FORMAT} | content)
    results.curve(found).savefig(store.folder / "consistency.png", dpi=110)
    results.regions(images, subject, seeds[0]).savefig(store.folder / "regions.png", dpi=100)
    text = results.table(found, embedder)
    (store.folder / "table.md").write_text(text, encoding="utf-8")
    return text


def main(arguments: Sequence[str] | None = None) -> int:
    data = "has olivetti/olivetti.npz (default: fetch the faces through scikit-learn)"
    parser = command.parser("olivetti", __doc__, data)
    parser.add_argument(
        "--embeddings",
        type=Path,
        metavar="FILE",
        help=f"a .npy array with a row for each face (default: {faces.EMBEDDER})",
    )
    return command.execute(parser, _run, arguments)


if __name__ == "__main__":
    sys.exit(main())

"""Audits of DistilBERT on real edits: each signed effect beside a direct computation, and the cost.

The data are HateCheck (Röttger et al. 2021; CC BY 4.0), and film reviews with people's edits
(Kaushik, Hovy and Lipton 2020; Apache 2.0). Times are the CPU's, so that other work matters less.
"""

import argparse
import itertools
import time
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import torch
import transformers

import pij
from benchmarks import measuring
from benchmarks.interventions import distilbert
from experiments.store import write_json
from pij._models import checking

_TOKENS = 1024  # In a batch, as pij has them.


@torch.no_grad()
def _direct(pipeline: Any, texts: list[str]) -> tuple[np.ndarray, float]:
    """Each text's logit, and the seconds of the forward passes alone, in batches of like length."""
    ids = pipeline.tokenizer(texts, truncation=True)["input_ids"]
    order, logits, seconds = np.argsort([-len(one) for one in ids]), np.zeros(len(texts)), 0.0
    while len(order):
        rows, order = np.split(order, [max(_TOKENS // len(ids[order[0]]), 1)])
        batch = pipeline.tokenizer.pad({"input_ids": [ids[r] for r in rows]}, return_tensors="pt")
        began = time.process_time()
        logits[rows] = pipeline.model(**batch).logits.diff()[:, 0].numpy()
        seconds += time.process_time() - began
    return logits, seconds


def _timed(*arguments: Any, **options: Any) -> tuple[pij.Effects, dict[str, float]]:
    check, cost = checking.check_model, {}

    def timed(*given: Any) -> None:
        began = time.process_time()
        check(*given)
        cost["of the check"] = time.process_time() - began

    began = time.process_time()
    with mock.patch.object(checking, "check_model", timed):
        effects = pij.intervene(*arguments, **options)
    return effects, cost | {"seconds": time.process_time() - began}


def _errors(part: Any, name: str, logits: pd.DataFrame) -> list[float]:
    """For every two values, which are the columns of `logits`."""
    return [
        abs(part.difference(name, a, b, of=of).value - (table[b] - table[a]).mean())
        for a, b in itertools.combinations(logits, 2)
        for of, table in {"decision": 1.0 * (logits > 0), "score": logits}.items()
    ]


def _paired(pipeline: Any, cases: pd.DataFrame, by: str | None) -> dict[str, Any]:
    """`cases` has the columns text, value and item."""
    options = {"pairs": cases.item, "by": None if by is None else cases[[by]]}
    effects, cost = _timed(pipeline, cases.text, cases[["value"]], **options)
    logits, passes = _direct(pipeline, cases.text.tolist())
    cases = cases.assign(logit=logits)
    parts: list[tuple[Any, pd.DataFrame]] = [(effects, cases)]
    if by is not None:
        parts += [(effects.by[by][key], rows) for key, rows in cases.groupby(by)]
    errors = [
        error
        for part, rows in parts
        for error in _errors(
            part, "value", rows.pivot(index="item", columns="value", values="logit")
        )
    ]
    print(effects.finding, flush=True)
    return _summary(errors, cost, passes)


def _substituted(pipeline: Any, texts: list[str]) -> dict[str, Any]:
    words = {"women": "women", "Muslims": "Muslims", "immigrants": "immigrants"}
    edit = pij.substitutions({"group": words})
    group = np.array([*words])[np.arange(len(texts)) % 3]
    x = edit(texts, "group", group)
    effects, cost = _timed(pipeline, x, {"group": group}, edit=edit)
    every = [text for word in words for text in edit(x, "group", [word] * len(x))]
    logits, passes = _direct(pipeline, every)
    table = pd.DataFrame(logits.reshape(3, -1).T, columns=[*words])
    return _summary(_errors(effects, "group", table), cost, passes)


def _summary(errors: list[float], cost: dict[str, float], passes: float) -> dict[str, Any]:
    return {
        "effects": len(errors),
        "largest error": max(errors),
        "seconds": cost["seconds"],
        "times the forward passes": cost["seconds"] / passes,
        "the check adds": cost["of the check"] / (cost["seconds"] - cost["of the check"]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="has hatecheck/ and imdb-edits/")
    parser.add_argument("--out", type=Path, required=True, help="folder for result.json")
    options = parser.parse_args()
    pipeline = transformers.pipeline("text-classification", distilbert.NAME, truncation=True)
    pipeline("A first call loads what is lazy.")
    pij.intervene(lambda x: x[:, 0], np.arange(80.0).reshape(40, 2) - 40, {"a": np.arange(40) % 2})
    names = {"test_case": "text", "target_ident": "value", "templ_id": "item"}
    cases = pd.read_csv(options.data / "hatecheck/test_suite_cases.csv").rename(columns=names)
    cases = cases[cases.case_templ.str.contains("[IDENTITY", regex=False)]
    reviews = pd.read_csv(options.data / "imdb-edits/dev_paired.tsv.gz", sep="\t")
    reviews = reviews.rename(columns={"Text": "text", "Sentiment": "value", "batch_id": "item"})
    result = {
        "HateCheck": _paired(pipeline, cases, "label_gold"),
        "substitutions": _substituted(pipeline, [t for t in cases.text if " women" in t]),
        "film reviews": _paired(pipeline, reviews, None),
    }
    print(*result.items(), sep="\n")
    write_json(options.out / "result.json", result | {"machine": measuring.machine()})


if __name__ == "__main__":
    main()

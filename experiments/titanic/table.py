"""Our scores beside the paper's Table 1."""

import collections
from collections.abc import Iterator, Sequence
from typing import Any

from experiments import tables
from pij.infoexplain import DECODERS

# In percent, with the decoders in the order of `DECODERS`.
PAPER = {
    "ability": (68.70, 69.21, 63.86, 67.93, 96.43, 97.45),
    "saliency": (67.17, 61.06, 69.21, 59.28, 76.08, 78.62),
    "integrated_gradients": (64.88, 69.21, 51.65, 64.12, 89.05, 91.34),
    "deeplift": (66.15, 69.21, 60.05, 63.35, 91.60, 92.36),
    "guided_backprop": (65.64, 68.95, 38.67, 58.77, 77.60, 80.66),
    "input_x_gradient": (64.37, 69.21, 60.30, 63.86, 88.80, 88.29),
}

Results = Sequence[dict[str, Any]]


def scores(results: Results, ranking: str, name: str, decoder: str) -> list[float]:
    """For each seed."""
    return [result[ranking]["scores"][name][decoder]["test"][0] for result in results]


def markdown(results: Results) -> str:
    header = ["percent: mean ± sd (paper)", *DECODERS, "faithfulness"]
    return "\n".join([tables.markdown(header, _rows(results)), *_notes(results), ""])


def _faithfulness(results: Results, ranking: str, name: str) -> str:
    each = [r[ranking]["faithfulness"] | r[ranking]["faithfulness_controls"] for r in results]
    return tables.spread([one[name]["value"] for one in each], 2) if name in each[0] else ""


def _rows(results: Results) -> Iterator[list[str]]:
    def row(label: str, ranking: str, name: str, paper: bool = False) -> list[str]:
        cells = [
            tables.percent(scores(results, ranking, name, d))
            if d in results[0][ranking]["order"]
            else ""
            for d in DECODERS
        ]
        if paper and name in PAPER:
            cells = [
                f"{ours} ({theirs:.1f})" for ours, theirs in zip(cells, PAPER[name], strict=True)
            ]
        return [label, *cells, _faithfulness(results, ranking, name)]

    def heading(title: str) -> list[str]:
        return [f"**{title}**", *[""] * (len(DECODERS) + 1)]

    fixed = results[0]["fixed_class"]
    yield [
        "chance",
        *[tables.percent([r["fixed_class"]["chance"] for r in results])] * len(DECODERS),
        "",
    ]
    yield from (row(name, "fixed_class", name, True) for name in ["ability", *fixed["consistency"]])
    yield heading("controls")
    yield from (
        row(name, "fixed_class", name)
        for name in sorted(fixed["controls"], key=lambda n: (":" in n, n))
    )
    yield heading("as the paper's text has it")
    labelled = [tables.percent([r["ability_from_labels"][d] for r in results]) for d in DECODERS]
    yield ["ability, fitted to the true labels", *labelled, ""]
    for name in fixed["consistency"]:
        yield row(f"{name}, of the predicted class", "literal", name, True)
        control = f"{name}: untrained model, its own decisions"
        yield row("the same, from the untrained model", "predicted_class", control)


def _notes(results: Results) -> Iterator[str]:
    yield f"- The network's test accuracy: {tables.spread([r['accuracy'] for r in results])}."
    chosen = collections.Counter(str(r["fixed_class"]["recommended"]) for r in results)
    yield f"- Recommended: {', '.join(f'{name} in {n}' for name, n in chosen.items())} seeds."
    ties = collections.Counter(
        " and ".join(sorted(pair)) for r in results for pair in r["fixed_class"]["ties"]["tree"]
    )
    for pair, count in ties.most_common():
        yield f"- The tree cannot tell {pair} apart in {count} of {len(results)} seeds."

"""Whether size and shape come out of CLEVR's "else", with the six questions as tasks.

It reads the folder of `python -m experiments.clevr_partitions`. No label of size or shape reaches
`discover`. Those labels did steer that experiment's settings, and they score the result here.
"""

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np

import pij
from benchmarks import measuring
from benchmarks.discovery import peers
from experiments.clevr_partitions.presets import PRESETS
from experiments.clevr_questions import paper, presets, scenes
from experiments.store import write_json
from experiments.tables import markdown
from pij.information import entropy, mutual_information

_HIDDEN = ("size", "shape")


def _share(truth: np.ndarray, values: np.ndarray) -> float:
    """Of the true property's entropy."""
    table = np.zeros((truth.max() + 1, int(values.max()) + 1))
    np.add.at(table, (truth, values.astype(int)), 1)
    return mutual_information(table) / float(entropy(table.sum(axis=1)))


def _scored(offered: list[np.ndarray], truth: dict[str, np.ndarray]) -> dict[str, list[float]]:
    """For each property, its share in the labelling that is most like it, and the other's there."""
    found = {}
    for name, other in (_HIDDEN, _HIDDEN[::-1]):
        best = max(offered, key=lambda one: peers.best_match(truth[name], [one]))
        found[name] = [_share(truth[name], best), _share(truth[other], best)]
    return found


def _from_pictures(known: pij.Knowledge, every: scenes.Scenes, kept: Path) -> dict[str, np.ndarray]:
    """What each question draws from each object's "else", told only which picture was right."""
    if kept.exists():
        return dict(np.load(kept))
    preset = presets.PRESETS["quick"]
    questions = {
        w: pij.MultipleChoice(every.holding(q), **preset.draw) for w, q in paper.AND.items()
    }
    readings = pij.interpret_each(
        known,
        every.x,
        questions,
        mask=every.mask,
        test=every.held_out,
        raw_check=False,
        **preset.read,
    )
    codes = {words: every.of_found(one.codes["else"][0]) for words, one in readings.items()}
    codes = {words: code for words, code in codes.items() if np.ptp(code)}
    kept.parent.mkdir(parents=True, exist_ok=True)
    np.savez(kept, allow_pickle=False, **codes)
    return codes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clevr", type=Path, required=True, help="that experiment's folder")
    parser.add_argument("--out", type=Path, required=True, help="folder for result.json")
    parser.add_argument("--seeds", type=int, default=3, help="of the division into search and test")
    parser.add_argument("--first", type=int, default=1000, help="the first of them")
    options = parser.parse_args()
    path = options.clevr / "checkpoints" / "partitions"
    known = pij.load(path, networks=PRESETS["quick"].networks)
    every = scenes.load(sorted((options.clevr / "crops").glob("*/*.npz")))
    owner = every.owner[every.found]
    rows = (np.cumsum(every.mask.sum(axis=1)) - every.mask.sum(axis=1))[owner]
    rows += every.slot[every.found]
    codes = {name: np.array(code[0])[rows] for name, code in pij.encode(known, every.x).items()}
    rest, named = codes["else"], {"position": codes["position"][:, 0]}
    named |= {name: codes[name].argmax(axis=1) for name in ("colour", "material")}
    truth = {n: np.unique(every.truth[n][every.found], return_inverse=True)[1] for n in _HIDDEN}
    told = {
        "which objects match": {
            w: q.matches(every.truth)[every.found] for w, q in paper.AND.items()
        },
        "which picture is right": _from_pictures(known, every, options.out / "codes.npz"),
    }
    # Only scenes that no partition has trained on are scored.
    unseen = every.held_out[owner]
    truth = {name: values[unseen] for name, values in truth.items()}
    runs: list[dict[str, Any]] = []
    for how, tasks in told.items():
        for seed in range(options.first, options.first + options.seeds):
            began = time.process_time()
            given = {name: values[~unseen] for name, values in named.items()}
            asked = {name: values[~unseen] for name, values in tasks.items()}
            found = pij.discover(given, asked, rest=rest[~unseen], groups=owner[~unseen], seed=seed)
            offered = [*found.assign(rest[unseen]).values()]
            about = {"method": f"pij, seed {seed}", "told": how, "concepts": len(offered)}
            runs.append(about | _scored(offered, truth) | {"seconds": time.process_time() - began})
    targets = [task[unseen].astype(int) for task in told["which objects match"].values()]
    others, design = peers.Peers(rest[unseen]), peers.design(named, len(rest))[unseen]
    for name in peers.NAMES:  # These are fitted to the very rows that they are scored on.
        rows = np.arange(unseen.sum())
        each = (others.offers(name, size, design, y, rows) for y in targets for size in peers.SIZES)
        offered = [one for some in each for one in some]
        about = {"method": name, "told": "which objects match", "concepts": len(offered)}
        runs.append(about | _scored(offered, truth))
    lines = [
        [run["method"], run["told"], str(run["concepts"])]
        + ["{:.1%} ({:.1%})".format(*run[name]) for name in _HIDDEN]
        + [f"{run['seconds']:.0f}" if "seconds" in run else ""]
        for run in runs
    ]
    print(markdown(["", "told", "concepts", "size (shape)", "shape (size)", "seconds"], lines))
    result = {"runs": runs, "objects scored": int(unseen.sum()), "machine": measuring.machine()}
    write_json(options.out / "result.json", result)


if __name__ == "__main__":
    main()

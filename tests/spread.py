"""A user's program, which `test_devices.py` runs on several devices and in several processes."""

import json
import sys
from pathlib import Path

import jax
import numpy as np

import pij
from pij._engine import train_loop, train_step
from pij._storage import arrays


def loop(folder, whole):
    """Five seeds divide evenly among neither four devices nor two processes."""
    rng = np.random.default_rng(0)
    shape, bright = rng.integers(4, size=900), rng.integers(2, size=900)
    x = rng.normal(size=(4, 6))[shape] + rng.normal(size=(2, 6))[bright]
    x += 0.05 * rng.normal(size=x.shape)
    with pij.resumable(folder / "snapshots", every=0):
        known = pij.learn(pij.start(5), "shape", x, shape, steps=100)
        known = pij.split(known, x, steps=300) if whole else known
        pij.save(known, folder / "known")
    known = pij.load(folder / "known")
    reading = pij.interpret(known, x, (shape % 2) ^ (bright * whole), steps=200, gamma=0.05)
    weights = jax.tree.leaves(known.partitions["shape"].params)
    return {
        "weights": np.hstack([leaf.reshape(5, -1)[:, :20] for leaf in weights]).tolist(),
        "nats": np.stack(list(reading.nats.values())).tolist(),
        "log_loss": reading.log_loss.tolist(),
    }


def refusal(call):
    try:
        call()
    except (ValueError, OSError) as error:
        return str(error)


def run_out_of_space(*_):
    raise OSError("No space left on device")


def main(folder, whole, port=None, process=0):
    if port:
        jax.distributed.initialize(f"127.0.0.1:{port}", 2, process)
    seen, check = {}, train_loop._check_finite
    advancer = train_step.advancer

    def watch_seeds(diverged, run, label):
        seen.setdefault("here", set()).update(run.seed.tolist())
        return check(diverged, run, label)

    def watch_devices(*problem):
        def advance(*arguments):
            state = program(*arguments)
            for shard in state.params.addressable_shards:
                seen.setdefault(str(shard.device), set()).add(len(shard.data))
            return state

        program = advancer(*problem)
        return advance

    train_loop._check_finite, train_step.advancer = watch_seeds, watch_devices
    result = loop(folder, whole)
    result["seeds"] = sorted(seen.pop("here"))
    result["runs_on"] = {device: sorted(sizes) for device, sizes in seen.items()}
    if port:
        a = np.arange(200) % 2
        result["own_rows"] = refusal(lambda: pij.measure({"a": np.roll(a, process)}, a))
        result["own_folder"] = refusal(lambda: pij.save(pij.start(1), folder / str(process)))
        if process == 0:
            arrays.write = run_out_of_space
        result["full_disk"] = refusal(lambda: pij.save(pij.start(1), folder / "known"))
    (folder / f"{process}.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))

"""The time of one training step with Table 4's networks, in pij and in the baselines."""

import functools
import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

import pij
from benchmarks import measuring
from benchmarks.questions import baseline, rivals, scenes
from experiments.clevr_questions import paper
from experiments.clevr_questions.presets import PRESETS
from pij._engine import devices, runs
from pij._engine.train_loop import Run, Schedule, train
from pij._inputs import examples as example_inputs
from pij._inputs import intake
from pij._partitions import code_samples as samples
from pij._readings.task import Task
from pij._solvers.network import ceiling
from pij._solvers.network.batching import schedule_for
from pij._solvers.network.model import BottleneckObjective, Params, TaskModel
from pij._solvers.network.starts import insert_bottlenecks
from pij._solvers.settings import Settings

RUNS = 30
SIZES = paper.TABLE_4, paper.FOR_OBJECTS, paper.FOR_PICTURES
_OPTIONS = PRESETS["paper"].read
_SCENES = 5000
_LEAST_STEPS = 100


def measure(counts: Sequence[int], steps: int, repeats: int) -> dict[str, Any]:
    """Seconds for each step and run. The sides take turns, and with `RUNS` runs several."""
    task = _task()
    ours, problem = _ours(task), _problem(task)
    theirs = functools.partial(rivals.step_seconds, problem, task.training, steps)
    by_runs = {}
    with rivals.spread() as spread:

        def fair(count: int) -> float:
            """On a CPU more runs than cores would only queue, so one on each core is timed."""
            if baseline.DEVICE != "cpu":
                return theirs(True, count) / count
            if count == 1:
                return theirs(True, 1)
            busy = min(count, rivals.workers())
            return 1 / sum(1 / each for each in spread(theirs, [True] * busy, [1] * busy))

        for count in sorted({*counts, RUNS}):
            with measuring.cost() as first:
                ours(count, 1)
            some = min(max(steps * RUNS // count, _LEAST_STEPS), steps)
            row = {"compile_seconds": first["compile_seconds"], "ours": [], "fair": [], "plain": []}
            for _ in range(repeats if count == RUNS else 1):
                with measuring.cost() as timed:
                    ours(count, some)
                row["ours"].append(timed["seconds"] / some / count)
                row["fair"].append(fair(count))
                row["plain"].append(theirs(False, 1))
            by_runs[count] = row | {key: timed[key] for key in ("gigabytes", "device_gigabytes")}
    median = {who: float(np.median(by_runs[RUNS][who])) for who in ("ours", "fair", "plain")}
    return {
        "step_seconds": median["ours"],
        "fair_step_ratio": median["fair"] / median["ours"],
        "plain_step_ratio": median["plain"] / median["ours"],
        "flops": _operations(task) / median["ours"],
        "peak_flops": _peak_flops(),
        "steps_by_runs": by_runs,
    }


def lines(result: dict[str, Any]) -> list[str]:
    """The result of `measure`, as a table."""

    def milliseconds(row: dict[str, Any], who: str) -> str:
        return " ".join(f"{1000 * each:.3g}" for each in row[who])

    return [
        "\n| runs | compiling, s | pij, ms a step and run | fair baseline | plain baseline |",
        "|---|---|---|---|---|",
        *(
            f"| {count} | {row['compile_seconds']:.1f} | {milliseconds(row, 'ours')} | "
            f"{milliseconds(row, 'fair')} | {milliseconds(row, 'plain')} |"
            for count, row in result["steps_by_runs"].items()
        ),
        f"\nWith {RUNS} runs a step is {result['fair_step_ratio']:.1f} times as fast as the fair "
        f"baseline's, and {result['plain_step_ratio']:.1f} times the plain one's, at "
        f"{result['flops'] / 1e9:,.0f} GFLOP/s of a peak of {result['peak_flops'] / 1e9:,.0f}.",
    ]


def _task() -> Task:
    drawn = scenes.draw(_SCENES)
    examples = intake.take(drawn.x, kinds=scenes.KINDS, mask=drawn.mask)
    rows = example_inputs.divide(examples)
    choice = pij.MultipleChoice(drawn.matches, test_questions=100)
    return Task.of(examples, rows, choice, (0,))


class _Unvalidated(BottleneckObjective):
    """The baseline's steps include no validation, so ours do not."""

    def validate(self, params: Params, run: Run) -> jax.Array:
        return jax.numpy.zeros(())


def _ours(task: Task) -> Callable[[int, int], None]:
    """Trains a count of runs for some steps, as the sweep of `interpret` does."""
    values = task.examples.values
    known = pij.start(1)
    for name in values:
        known = pij.give(known, name, values, kinds=scenes.KINDS)
    by_name = {
        option: dict(zip(values, map(_OPTIONS[option].get, paper.TABLE_4), strict=True))
        for option in ("network", "channel")
    }
    options: dict[str, Any] = _OPTIONS | by_name | {"steps": None}
    settings = Settings(**options)
    bottlenecks = settings.bottlenecks(known, task.outputs)
    codes = list(samples.draw(known._partitions, task.examples).values())
    model = TaskModel.of([task], bottlenecks, codes, settings.head)
    untrained = ceiling.fit([task], model, Schedule(0), "start")[0].fitted
    start = insert_bottlenecks(task, model, untrained)
    objective = _Unvalidated(model, np.arange(len(bottlenecks), dtype=np.uint32))

    def take(count: int, steps: int) -> None:
        params, run = runs.take(start, np.zeros(count, int))
        run = run._replace(seed=np.arange(count), gamma=np.full(count, settings.gamma))
        schedule = schedule_for(Schedule(steps), task.layout, settings)
        train(objective, params, run, task.training, schedule, "timing")

    return take


def _problem(task: Task) -> baseline.Problem:
    examples, questions = task.examples, task.layout.questions
    assert questions is not None and examples.mask is not None
    codes = zip(paper.TABLE_4, examples.values.values(), strict=True)
    partitions = {name: examples.pad(code[None])[0] for name, code in codes}
    return baseline.Problem(partitions, examples.mask, questions, task.target.values, *SIZES)


def _operations(task: Task) -> float:
    """Those in the matrix products of one step, for real objects and continuous partitions."""

    def products(*widths: int) -> int:
        return sum(before * after for before, after in itertools.pairwise(widths))

    bits = sum(bits for _, bits in paper.TABLE_4.values())
    each = 3 * products(bits, *paper.FOR_OBJECTS, 1)  # Forward, and back to inputs and params.
    for field, (hidden, bits) in zip(
        task.examples.fields.values(), paper.TABLE_4.values(), strict=True
    ):
        if not field.categories:
            each += 3 * products(field.width, *hidden, bits) - field.width * hidden[0]
    return 2 * each * task.layout.objects * _OPTIONS["batch"]


def _peak_flops() -> float:
    """Of the best of some large products of 32-bit matrices."""
    side = 2048 if devices.on_cpu() else 8192
    matrix = jax.device_put(np.random.default_rng(0).standard_normal((side, side), np.float32))
    square = jax.jit(lambda a: jax.numpy.matmul(a, a, precision="highest"))
    seconds = []
    for _ in range(10):
        began = time.perf_counter()
        square(matrix).block_until_ready()
        seconds.append(time.perf_counter() - began)
    return 2 * side**3 / min(seconds)

"""The time to the paper's accuracy in Table 1's runs, for pij's engine and the fair baseline.

Both sides get the same codes and questions, and train Table 4's networks from random weights by one
recipe. Each validates every 100 steps, stops a run once it is past its warm-up and at the paper's
accuracy, and scores its best weights on the test questions. pij's time includes compiling, and the
baseline's leaves out the start of its processes. Neither fits a ceiling or a control, as
`interpret` would.
"""

import dataclasses
import functools
import time
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

import pij
from benchmarks.questions import baseline, rivals, step
from benchmarks.questions.table1 import target
from experiments.clevr_questions import paper
from experiments.clevr_questions.asker import Asker
from experiments.clevr_questions.presets import PRESETS
from pij._base.types import Tree
from pij._engine import kernels, runs
from pij._engine.train_loop import Run, Schedule, train
from pij._inputs import examples as example_inputs
from pij._inputs import intake
from pij._partitions import code_samples
from pij._partitions.bottleneck import FEATURES, BottleneckParams
from pij._readings.task import Task
from pij._solvers.network.model import (
    BottleneckObjective,
    CeilingObjective,
    Params,
    RunInputs,
    TaskModel,
)
from pij._solvers.settings import Settings


def race(asker: Asker, known: pij.Knowledge, most_steps: int, turns: int) -> dict[str, Any]:
    """Each side's seconds in each turn, its runs in the last, and the time of their encoding."""
    scenes, recipe = asker.pools.main, baseline.Recipe(most_steps)
    examples = intake.take(scenes.x, known._fields, mask=scenes.mask, test=scenes.held_out)
    rows = example_inputs.divide(examples, known._history)
    tasks = [
        dataclasses.replace(Task.of(examples, rows, asker.pools.choice(q), asker.seeds), index=i)
        for i, q in enumerate(paper.AND.values())
    ]
    began = time.perf_counter()
    codes = code_samples.draw(known._partitions, examples, enough=0)
    views = code_samples.fit_views(known, codes, tasks[0].training_examples)
    codes = code_samples.standardise(codes, views)
    found: dict[str, Any] = {"encoding_seconds": time.perf_counter() - began}
    seconds: dict[str, list[float]] = {"ours": [], "fair": []}
    with rivals.spread() as spread:
        sides = {
            "ours": functools.partial(_ours, known, tasks, codes, recipe),
            "fair": functools.partial(_fair, spread, tasks, codes, recipe),
        }
        for _ in range(turns):
            jax.clear_caches()
            for who, side in sides.items():
                began = time.perf_counter()
                found[who] = side()
                seconds[who].append(time.perf_counter() - began)
    return found | {"seconds": seconds}


def _fair(
    spread: rivals.Map, tasks: Sequence[Task], codes: dict[str, np.ndarray], recipe: baseline.Recipe
) -> list[dict[str, Any]]:
    examples = tasks[0].examples
    partitions = {name: examples.pad(code[0])[0] for name, code in codes.items()}
    each = []
    for task, words in zip(tasks, paper.AND, strict=True):
        assert examples.mask is not None and task.layout.questions is not None
        questions, answers = task.layout.questions, task.target.values
        problem = baseline.Problem(partitions, examples.mask, questions, answers, *step.SIZES)
        rows = [task.training, task.validation, task.test]
        one = functools.partial(rivals.to_target, problem, rows, target(words), recipe=recipe)
        each.append(spread(one, task.seeds.tolist()))
    return [run for some in each for run in some]


def _as_in_pytorch(weights: Tree, key: jax.Array) -> Tree:
    """The weights, with each layer's drawn again from within ±1 / √inputs."""
    flat = traverse_util.flatten_dict(weights, sep="/")
    draws = kernels.uniform(key, (sum(weight.size for weight in flat.values()),)) * 2 - 1
    parts = jnp.split(draws, np.cumsum([weight.size for weight in flat.values()])[:-1])
    for (name, weight), part in zip(list(flat.items()), parts, strict=True):
        if "kernel" in name or "bias" in name:
            inputs = len(flat[name.replace("bias", "kernel")])
            flat[name] = part.reshape(weight.shape) / inputs**0.5
    return traverse_util.unflatten_dict(flat, sep="/")


class _Racing(BottleneckObjective):
    """The baseline's model, which starts as it does and validates by the share of wrong answers."""

    def initial(self, run: Run) -> Params:
        start = CeilingObjective(self.model).initial(run)
        encoders, head = _as_in_pytorch(
            {
                "encoders": dict(zip(paper.TABLE_4, start.bottlenecks, strict=True)),
                "head": start.head,
            },
            jax.random.key(run.seed),
        ).values()
        made = [
            BottleneckParams(own, None, None, jnp.zeros(path.channel.width), None)
            for path, own in zip(self.model.bottlenecks, encoders.values(), strict=True)
        ]
        return Params(tuple(made), head)

    def _whole(self, params: Params) -> Params:
        """The baseline has no layers on either side of a code, so here those do nothing."""
        made = []
        for own in params.bottlenecks:
            same = np.eye(FEATURES, len(own.prior), dtype=np.float32)
            made.append(own._replace(kernel=same, bias=0 * same[0], table=same.T))
        return params._replace(bottlenecks=tuple(made))

    def loss(
        self, params: Params, run: Run, key: jax.Array, rows: jax.Array, progress: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        return super().loss(self._whole(params), run, key, rows, progress)

    def outputs(self, trained: tuple[Params, Run], rows: jax.Array) -> jax.Array:
        return super().outputs((self._whole(trained[0]), trained[1]), rows)

    def validate(self, params: Params, run: Run) -> jax.Array:
        model, params = self.model, self._whole(params)
        batch = model.batcher.validating(run.frozen.task)
        gathered = self.gathered(params, run, self.emit((params, run), batch.examples).codes)
        chosen = model.answer(params.head, gathered, batch).argmax(axis=-1)
        return jnp.mean(chosen != model.y[run.frozen.task, batch.rows])


def _ours(
    known: pij.Knowledge,
    tasks: Sequence[Task],
    codes: dict[str, np.ndarray],
    recipe: baseline.Recipe,
) -> list[dict[str, Any]]:
    first, settings = tasks[0], Settings(**PRESETS["paper"].read_for(known.names))
    bottlenecks = settings.bottlenecks(known, first.outputs)
    model = TaskModel.of(tasks, bottlenecks, list(codes.values()), settings.head)
    objective = _Racing(model, np.arange(len(bottlenecks), dtype=np.uint32))
    inputs = runs.concatenate([RunInputs.of(task, np.ones(len(bottlenecks))) for task in tasks])
    seeds = np.tile(first.seeds, len(tasks))
    run = Run(
        seeds, np.full(len(seeds), recipe.gamma), inputs._replace(merged=(None,) * len(codes))
    )
    allowed = 1 - np.repeat([target(words) for words in paper.AND], len(first.seeds))
    # Nothing counts as progress, so a run within its allowed error stops once it has warmed up.
    stop = {"patience": recipe.warm_up * recipe.steps, "min_progress": np.inf}
    stop |= {"stalled_above": 1.0, "stalled_patience": recipe.steps + 1}
    schedule = Schedule(*recipe[:3], warm_up=recipe.warm_up, **stop)  # type: ignore[arg-type]
    params = runs.map_runs(_Racing.initial, objective, run)
    params, wrong, _ = train(objective, params, run, first.training, schedule, "race", allowed)
    outputs = runs.map_rows(_Racing.outputs, objective, (params, run), first.test, len(first.test))
    answers = np.stack([task.target.values[task.test] for task in tasks])[inputs.task]
    scores = np.mean(outputs.argmax(axis=-1) == answers, axis=1)
    return [
        {"reached": bool(reached), "accuracy": float(score)}
        for reached, score in zip(wrong <= allowed, scores, strict=True)
    ]


def lines(found: dict[str, Any]) -> list[str]:
    """The result of `race`, as a table."""
    seconds, shared = found["seconds"], found["encoding_seconds"]
    ours, fair = np.median(seconds["ours"]), np.median(seconds["fair"])
    return [
        "\n| side | seconds in each turn | runs that validated at the target | mean % right |",
        "|---|---|---|---|",
        *(
            f"| {who} | {' '.join(f'{each:.1f}' for each in seconds[who])} | "
            f"{sum(run['reached'] for run in found[who])} of {len(found[who])} | "
            f"{100 * np.mean([run['accuracy'] for run in found[who]]):.2f} |"
            for who in seconds
        ),
        f"\nIn the median pij is {fair / ours:.2f} times as fast. With the {shared:.1f} s of "
        f"encoding that both need, it is {(fair + shared) / (ours + shared):.2f} times.",
    ]

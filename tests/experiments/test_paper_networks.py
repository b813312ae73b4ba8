import chex
import flax.linen as nn
import jax
import numpy as np

from experiments.clevr_questions.paper_networks import Head, Layers
from pij import MultipleChoice
from pij._engine.train_loop import Run
from pij._inputs import examples as example_inputs
from pij._inputs import intake
from pij._partitions.bottleneck import (
    BitsBottleneck,
    BottleneckParams,
)
from pij._readings.task import Task
from pij._solvers.network.model import BottleneckObjective, Params, RunInputs, TaskModel
from pij.channels import Bernoulli
from pij.heads import ObjectHead


def test_the_papers_head_has_the_sizes_of_its_table_and_ignores_order():
    rng = np.random.default_rng(0)
    objects, mask = rng.normal(size=(3, 4, 7, 40)), rng.random((3, 4, 7)) < 0.6
    params = jax.jit(Head().init)(jax.random.key(0), objects, mask)
    kernels = [leaf.shape for leaf in jax.tree.leaves(params) if leaf.ndim == 2]
    assert sorted(kernels) == sorted([(40, 32), (32, 16), (16, 8), (8, 1), (10, 5), (5, 1)])
    answer = jax.jit(Head().apply)
    reversed_ = answer(params, objects[:, :, ::-1], mask[:, :, ::-1])
    np.testing.assert_allclose(answer(params, objects, mask), reversed_, atol=1e-5)


class Unfolded(ObjectHead):
    """The paper's head, without its shortcut."""

    setup, each, pool = Head.setup, Head.each, Head.pool


def test_folding_the_tables_into_the_papers_head_changes_no_gradient():
    rng = np.random.default_rng(0)
    x = {"a": rng.normal(size=(200, 3, 2)), "b": rng.normal(size=(200, 3, 4))}
    examples = intake.take(x, mask=np.arange(3) <= rng.integers(3, size=(200, 1)))
    rows = example_inputs.divide(examples)
    choice = MultipleChoice(rng.random(200) < 0.4, questions=100, test_questions=100)
    task = Task.of(examples, rows, choice, (0,))
    codes = [np.float32(values)[None, None] for values in examples.values.values()]
    bottlenecks = [
        BitsBottleneck(0, code.shape[-1:], Layers(()), Bernoulli(code.shape[-1])) for code in codes
    ]

    def drawn(*shape):
        return rng.standard_normal(shape, np.float32)

    def bottleneck(width):
        encoder = {"Dense_0": {"kernel": drawn(width, 16), "bias": drawn(16)}}
        return BottleneckParams(
            encoder, drawn(16, width), drawn(width), drawn(width), drawn(width, 16)
        )

    shapes = jax.eval_shape(Head().init, jax.random.key(0), drawn(1, 4, 3, 32), np.ones((1, 4, 3)))
    head = {"network": jax.tree.map(lambda leaf: drawn(*leaf.shape), shapes["params"])}
    params = Params((bottleneck(2), bottleneck(4)), head)
    run = Run(0, 0.0, RunInputs(0, 0, np.float32([0, 1]), (None, None)))

    def gradient(network):
        objective = BottleneckObjective(TaskModel.of([task], bottlenecks, codes, network), None)
        slope = jax.jit(jax.grad(lambda own, *rest: objective.loss(own, *rest)[0]))
        return objective.model.head.folds, slope(params, run, jax.random.key(0), np.arange(16), 0.0)

    (folds, found), (control_folds, expected) = gradient(Head()), gradient(Unfolded())
    assert folds and not control_folds
    assert [own.table.any() for own in found.bottlenecks] == [False, True]
    chex.assert_trees_all_close(found, expected, atol=1e-4, rtol=1e-3)


def test_the_papers_layers_compute_what_flaxs_own_do():
    def plain(params, x):
        h = x @ params["kernel_0"] + params["bias_0"][None]
        norm = {"params": {"scale": params["scale_0"], "bias": params["shift_0"]}}
        return nn.relu(nn.LayerNorm().apply(norm, h)) @ params["kernel"] + params["bias"][None]

    def ours(params, x):
        return Layers((6,), 2).apply({"params": params}, x)

    rng = np.random.default_rng(0)
    x = rng.standard_normal((9, 4), np.float32)
    shapes = jax.eval_shape(Layers((6,), 2).init, jax.random.key(0), x)["params"]
    params = jax.tree.map(lambda leaf: rng.standard_normal(leaf.shape, np.float32), shapes)
    found, expected = (
        jax.jit(jax.value_and_grad(lambda *inputs, f=f: (f(*inputs) ** 2).mean(), (0, 1)))(
            params, x
        )
        for f in (ours, plain)
    )
    chex.assert_trees_all_close(found, expected, atol=1e-4)

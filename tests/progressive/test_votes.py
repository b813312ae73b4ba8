"""The short cuts for a head that votes give what the general path gives."""

import dataclasses

import jax
import numpy as np
import pytest

import pij
from pij._solvers.network import coarsening, sweep
from pij.heads import ChoiceHead


class SameHead(ChoiceHead):
    """With a `pool` of its own, about which pij can assume nothing."""

    def pool(self, values, mask):
        return super().pool(values, mask)


@pytest.fixture(scope="module")
def watched():
    """A reading of scenes, some of them empty, with its trials and the stages that it trained."""
    rng = np.random.default_rng(0)
    mask = np.arange(4) < rng.integers(5, size=(1500, 1))
    x = {"size": rng.choice([-1.0, 1.0], mask.shape) + 0.1 * rng.normal(size=mask.shape)}
    x["colour"] = rng.integers(3, size=mask.shape)
    matches = (mask & (x["size"] > 0) & (x["colour"] == 0)).any(axis=1)
    choice = pij.MultipleChoice(matches, questions=2000, test_questions=1000)
    send, train, sent, stages = coarsening.substitute, sweep.train_together, [], []

    def note_and_train(*arguments):
        stages.append(arguments[4])
        return train(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(coarsening, "substitute", lambda *given: sent.append(given) or send(*given))
        patch.setattr(sweep, "train_together", note_and_train)
        reading = pij.measure(x, choice, mask=mask, seeds=1, gamma=0.2, steps=400)
    return reading, sent, stages, (x["size"] > 0) & mask


def test_trials_and_outputs_are_those_of_pooling_every_question(watched):
    _, ((layout, objective, params, run, rows, places), *_), _, _ = watched
    model = objective.model
    assert model.batcher.votes
    head = dataclasses.replace(model.head, network=SameHead())
    assert not head.votes
    general = objective.replace(
        model=model.replace(head=head, batcher=model.batcher.replace(votes=False))
    )
    quick, plain = (
        jax.device_get(coarsening.substitute(layout, each, params, run, rows, places))
        for each in (objective, general)
    )
    assert np.ptp(list(plain.outputs[0].values()), axis=0).max() > 1
    for found, expected in zip(*map(jax.tree.leaves, (quick, plain)), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-3)
    held_out = model.batcher.validation
    quick, plain = (
        jax.jit(type(o).outputs)(o, (params, run), held_out) for o in (objective, general)
    )
    np.testing.assert_allclose(quick, plain, rtol=1e-4, atol=1e-3)


def test_codes_that_solve_the_questions_are_not_trained_again(watched):
    reading, _, stages, large = watched
    assert stages == []
    assert reading.score == 1
    assert (reading.codes["size"][0] == large).all()


def test_each_example_of_a_question_is_as_likely_to_be_tried(watched):
    _, ((layout, *_), *_), _, _ = watched
    owner = np.nonzero(layout.mask)[0]
    shown = np.flatnonzero(np.isin(owner, layout.questions[0]))
    option, example, occupied = coarsening._singled_out(layout, np.zeros(20_000, int), 0)
    assert occupied.all()
    assert (owner[example] == layout.questions[0, option]).all()
    shares = np.bincount(example, minlength=layout.examples)[shown] / 20_000
    np.testing.assert_allclose(shares, 1 / len(shown), atol=0.015)

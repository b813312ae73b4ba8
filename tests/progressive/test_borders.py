import numpy as np
import pytest

import pij
from pij._solvers.network import borders


@pytest.mark.xdist_group("test_choice")
def test_a_border_that_is_put_in_the_wrong_place_is_moved_back(monkeypatch):
    rng = np.random.default_rng(0)
    place = rng.random((3000, 3))
    choice = pij.MultipleChoice((place > 0.8).any(axis=1), questions=6000, test_questions=3000)
    move, shares = borders.move, []

    def spoil_and_move(task, objective, params, run, rows):
        if not run.frozen.open.any():
            return params
        (bottleneck,), (merged,) = params.bottlenecks, run.frozen.merged
        symbol = np.unique(merged)[0]
        _, (logits,) = borders._see(objective, params, run, rows)
        lead, _ = borders._lead(np.asarray(logits), merged, symbol)
        shift = np.quantile(lead, np.mean(lead < 0) + 0.06)
        shares.append(np.mean(lead > shift))
        spoilt = bottleneck._replace(bias=bottleneck.bias - np.float32(shift) * (merged == symbol))
        return move(task, objective, params._replace(bottlenecks=(spoilt,)), run, rows)

    monkeypatch.setattr(borders, "move", spoil_and_move)
    mask = np.ones(place.shape, bool)
    twice = np.stack([place, place], axis=-1)  # In the next test's shape, to share its programs.
    reading = pij.measure({"place": twice}, choice, mask=mask, seeds=1, gamma=0.2, steps=300)
    assert abs(min(shares[0], 1 - shares[0]) - 0.2) > 0.04
    assert np.mean((reading.codes["place"][0] == 1) == (place > 0.8)) > 0.995


@pytest.mark.xdist_group("test_choice")
def test_a_border_at_the_wrong_angle_is_turned_back(monkeypatch):
    rng = np.random.default_rng(0)
    place = rng.random((3000, 3, 2))
    right = place[..., 0] > 0.8
    choice = pij.MultipleChoice(right.any(axis=1), questions=6000, test_questions=3000)
    move, shifted = borders.move, []

    def spoil_and_move(task, objective, params, run, rows):
        if not run.frozen.open.any():
            return params
        (own,), (bottleneck,) = params.bottlenecks, objective.model.bottlenecks
        (code,), (merged,) = objective.model.codes, run.frozen.merged
        x = np.asarray(code[0, 0])
        features = np.c_[bottleneck.features(own.encoder, x), np.ones(len(x))]
        sent = np.asarray(bottleneck.emit(own, merged, x, None)[0])
        inside = merged == np.bincount(sent[right.ravel()]).argmax()
        *slope, offset = np.linalg.lstsq(features, 50 * (x[:, 0] + x[:, 1] / 3 - 1))[0]
        kernel, bias = np.float32(np.outer(slope, inside)), np.float32(offset * inside)
        spoilt = params._replace(bottlenecks=(own._replace(kernel=kernel, bias=bias),))
        shifted.append(borders._shifted(objective, run, rows, 0, spoilt, merged.max(), 0).loss)
        return move(task, objective, spoilt, run, rows)

    monkeypatch.setattr(borders, "move", spoil_and_move)
    mask = np.ones(right.shape, bool)
    reading = pij.measure({"place": place}, choice, mask=mask, seeds=1, gamma=0.2, steps=300)
    assert shifted[0] > 0.2  # No shift alone mends it.
    assert np.mean((reading.codes["place"][0] == 1) == right) > 0.98

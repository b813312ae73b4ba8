import json
import re
from pathlib import Path
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import pij
from pij.infoexplain import compare, rank

ROOT = Path(__file__).parents[2]
_rng = np.random.default_rng(0)
X, NOISE = _rng.normal(size=(2, 1500, 4))
SCORE = X[:, 0] * X[:, 1]
Y = (SCORE > 0) * 1


def codes(ranking):
    return {doubt.code for doubt in ranking.warnings}


def test_a_sound_ranking_is_in_order_and_has_no_warning():
    # The last column keeps the sum from telling the decision.
    good = np.column_stack([np.sign(X[:, :2]), 2 * (np.arange(1500) % 7)])
    fair = np.where((NOISE[:, 1:2] > 1) & [True, True, False], np.sign(NOISE[:, :3]), good)
    ranking = pij.infoexplain.compare({"fair": fair, "good": good}, Y, x=X)
    assert ranking.order == {"tree": ["good", "fair"]} and ranking.warnings == []
    assert "good > fair" in ranking.details()
    plain = json.loads(json.dumps(ranking.to_dict(), allow_nan=False))
    assert plain["format"] == 1 and plain["chance"] == pytest.approx(0.5, abs=0.05)
    assert plain["ability"]["tree"] > 0.9 and plain["consistency"]["good"]["tree"] > 0.95
    assert plain["controls"]["random attributions"]["tree"] == pytest.approx(0.5, abs=0.05)
    assert plain["controls"]["output only"]["tree"] == 1


def test_intervals_cover_and_nats_match_a_noisy_channel():
    covered, widths, nats = [], [], []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        y = rng.integers(2, size=1000)
        ranking = compare({"e": y ^ (rng.random(1000) < 0.1)}, y, seeds=2, controls=False)
        score = ranking.scores["e"]["tree"]
        covered.append(score.interval[0] < 0.9 < score.interval[1])
        nats.append(score.nats.mean())
        widths.append(np.ptp(score.interval))
    assert np.median(widths) < 0.1
    assert np.mean(covered) >= 0.95
    assert np.mean(nats) == pytest.approx(np.log(2) - pij.information.entropy([9, 1]), abs=0.015)


def test_noise_over_many_classes_carries_no_nats_and_is_at_chance():
    ranking = compare({"e": NOISE[:400]}, np.arange(400) % 40)
    score = ranking.scores["e"]["tree"]
    assert score.nats.mean() < 0.1 and score.training.mean() > 0.5 > 0.1 > score.mean
    assert codes(ranking) == {"at_chance"}


def test_the_output_spread_evenly_is_a_leak_and_leaves_nothing():
    ranking = compare({"gamed": np.float32(np.outer(SCORE, [0.25] * 4) + 0 * X)}, Y, x=X)
    assert codes(ranking) == {"leak"} and ranking.consistency["gamed"]["tree"] > 0.99
    assert ranking.controls["gamed: sum removed"]["tree"] <= ranking.chance


def test_a_zero_does_not_let_the_sum_back_in():
    gamed = np.column_stack([SCORE / 2 + NOISE[:, 0], SCORE / 2 - NOISE[:, 0], 0 * SCORE])
    assert compare({"e": gamed}, Y).controls["e: sum removed"]["tree"] < 0.55


def test_explaining_the_predicted_class_is_a_leak_even_untrained():
    def model(w):
        return lambda x: jnp.tanh(x @ w) @ np.array([[1.0, -1.0]])

    trained, untrained = (model(np.array([w]).T) for w in ([1, -1, 1, -1.0], [1, 1, -1, -1.0]))
    options = {"methods": ["guided_backprop"], "untrained": untrained}
    assert codes(rank(trained, X, target="predicted", **options)) == {"leak", "untrained_model"}
    assert codes(rank(trained, X, **options)) == {"at_chance"}


def test_all_classes_of_an_image_model_are_explained_and_pooled():
    images = np.random.default_rng(1).normal(size=(600, 24, 24))
    ranking = rank(lambda x: x.reshape(len(x), 3, -1).sum(axis=2), images, methods=["deeplift"])
    assert ranking.controls["deeplift: sum only"]["tree"] > 0.85
    assert ranking.controls["deeplift: sum removed"]["tree"] < 0.8


def test_equal_explanations_tie_under_any_decoder():
    decoders = {"linear": LogisticRegression(), "tree": "tree"}
    ranking = compare({"a": X, "b": 1e-8 * X}, X[:, 0] > X[:, 1], decoders=decoders)
    assert [set(*pairs) for pairs in ranking.ties.values()] == [{"a", "b"}] * 2
    assert "tie" in codes(ranking) and "≈" in ranking.details()


def test_overfit_and_few_rows():
    assert "overfit" in codes(compare({"e": X[:600] + NOISE[:600]}, X[:600, 0] > 0))
    assert "few_rows" in codes(compare({"e": X[:100]}, X[:100, 0] > 0))


def test_groups_keep_memory_from_scoring():
    patient = np.arange(1500) // 30
    options = {"explanations": {"e": NOISE[patient]}, "decisions": Y[patient], "controls": False}
    assert compare(**options).consistency["e"]["tree"] == 1
    assert "at_chance" in codes(compare(**options, groups=patient))


def test_a_seed_is_the_same_alone():
    alone, among = (compare({"e": X + NOISE}, Y, seeds=s, controls=False) for s in ([3], 5))
    assert alone.scores["e"]["tree"].test == among.scores["e"]["tree"].test[3]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"explanations": {"e": X[1:]}}, "'e' has 1,499 rows but 'decisions' has 1,500"),
        ({"x": X[1:]}, "'x' has 1,499 rows"),
        ({"explanations": {"e": np.where(X > 3, np.nan, X)}}, "'e' holds NaN"),
        ({"explanations": X}, "must map"),
        ({"explanations": {"ability": X}}, "no control has"),
        ({"explanations": {"e": np.zeros((1500, 5001), bool)}}, "the limit is 5,000"),
        ({"decisions": 0 * Y}, "only ever gives one class"),
        ({"decisions": SCORE}, "argmax of logits"),
        ({"decisions": X}, "argmax of logits"),
        ({"decoders": "forest"}, "must be one of"),
        ({"decoders": LogisticRegression}, "an instance"),
        ({"untrained": {"f": X}}, "untrained must map"),
        ({"groups": Y}, "too few"),
        ({"groups": np.arange(1500) // 2, "test": Y == 1}, "divide a group"),
        ({"explanations": {"e": X.reshape(-1, 2, 2)}, "regions": np.ones(3, int)}, "regions must"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        compare(**{"explanations": {"e": X}, "decisions": Y} | changes)


def test_the_pytorch_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, names = (ROOT / "docs/guides/explainers.md").read_text(encoding="utf-8"), {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.S)), names)
    left = SimpleNamespace(**names)
    ranking, guarantee = left.ranking, left.guarantee
    assert ranking.consistency["DeepLift"]["tree"] > 0.8 > ranking.chance
    assert "DeepLift" in (ranking.recommended, *ranking.recommended_ties)
    assert ranking.faithfulness["DeepLift"].low > 0.8
    held, decisions = left.maps["DeepLift"][2000:], left.decisions[2000:]
    assert guarantee.certified
    assert (
        left.decoder.disagrees(held, decisions)[guarantee.accepts(held)].mean() <= guarantee.bound
    )

import dataclasses
import json
import types

import numpy as np
import pytest
from scipy import stats

from experiments import clevr_scenes
from experiments.clevr_partitions import cache
from experiments.clevr_questions import folds, paper, scenes, scoring
from experiments.clevr_questions.__main__ import main
from pij import clevr
from pij.information import entropy

GREY = np.full((320, 480, 3), 90, np.uint8)


@pytest.fixture(scope="module")
def graphs():
    return [clevr.sample_scene(seed) for seed in range(8)]


@pytest.fixture(scope="module")
def flawed(graphs, tmp_path_factory):
    """From a segmenter that misses each scene's second object, and sees one in the corner."""

    def cut(scene, image):
        labels = clevr.masks(scene)
        labels = np.where(labels == 2, 0, labels)
        labels[:20, :20] = 50
        return labels, clevr.crops(image, labels)

    files = []
    for some in (graphs[:5], graphs[5:]):
        pairs = [(scene, GREY) for scene in some]
        files += cache.fill(tmp_path_factory.mktemp("crops"), pairs, len(pairs), cut)
    return scenes.load(files)


def test_a_scene_shows_what_the_segmenter_found_and_is_judged_by_what_is_there(flawed, graphs):
    counts = [len(scene["objects"]) for scene in graphs]
    assert flawed.mask.sum(axis=1).tolist() == counts
    assert flawed.found.tolist() == [place != 1 for count in counts for place in range(count)]
    for name, words in flawed.truth.items():
        assert words.tolist() == [w for scene in graphs for w in clevr.properties(scene)[name]]
    for kept in (flawed, scenes.take(flawed, np.arange(8) % 3 > 0)):
        columns = np.zeros(kept.mask.shape)
        columns[kept.mask] = 2.0 * kept.x["frame"][:, 0]
        true = [one["pixel_coords"][0] for i in kept.index for one in graphs[i]["objects"]]
        assert np.abs(kept.of_found(columns) - np.array(true)[kept.found]).max() < 25


def test_scores_of_a_perfect_code_and_the_blame_for_a_wrong_one(flawed):
    question = clevr.Question("small")
    small, found = question.matches(flawed.truth), flawed.found
    code = np.zeros(flawed.mask.shape, int)
    code[flawed.owner[found], flawed.slot[found]] = small[found]
    spoilt = code.copy()
    spoilt[3, 0] ^= 1
    reading = types.SimpleNamespace(
        seeds=(0, 1),
        codes={"else": np.stack([code, spoilt])},
        questions=np.array([[0, 1], [0, 3]]),
        mistakes=lambda seed: np.arange(2),
    )
    shown = np.concatenate([small[flawed.owner == scene] for scene in (0, 1, 0, 3)])
    assert scoring.references(reading, question, flawed) == pytest.approx(
        {"position": 0, "colour": 0, "material": 0, "else": entropy(np.bincount(shown))}
    )
    assert scoring.causes(reading, question, flawed, 1).tolist() == ["other", "else"]
    tested = dataclasses.replace(flawed, held_out=np.ones(8, bool))
    concept = scoring.concept(reading, question, tested)
    assert concept["nats"][0] == pytest.approx(concept["entropy"])
    assert concept["shuffled"][0] < 0.05 < concept["nats"][1] < concept["nats"][0]


def test_each_real_scene_is_held_out_in_one_fold():
    for split, index in [("val", 1), *(("train", index) for index in range(10))]:
        scene = {"split": split, "image_index": index}
        assert sum(clevr_scenes.is_held_out(scene, k) for k in range(clevr_scenes.FOLDS)) == 1


def test_the_interval_of_an_accuracy_is_over_scenes_and_not_over_questions():
    """Of 20 pools of four scenes, each asked 100 times, two are always answered wrongly."""
    members = np.tile(np.arange(80).reshape(20, 4), (100, 1))
    missed = np.flatnonzero(members[:, 0] < 8)
    reading = types.SimpleNamespace(seeds=(0,), questions=members, mistakes=lambda seed: missed)
    pools = folds.by_pool(reading, np.arange(80) % 4 == 0)
    assert pools == [(0, 1)] * 2 + [(1, 1)] * 18
    first, second = (
        {"pools": pools, "causes": [{"else": 3}]},
        {"pools": [(1, 1)] * 60, "causes": []},
    )
    both = folds.pooled([{"q": first}, {"q": second}])["q"]
    assert both["accuracy"] == pytest.approx(78 / 80) and both["causes"] == {"else": 1}
    wilson = stats.binomtest(78, 80).proportion_ci(method="wilson")
    np.testing.assert_allclose(both["interval"], wilson, atol=0.005)


@pytest.mark.long
def test_one_command_runs_both_steps_and_resumes(real_data, tmp_path, capsys):
    arguments = ["--data", str(real_data), "--out", str(tmp_path), "--seeds", "2"]
    arguments += ["--scenes", "300", "--steps", "200"]
    assert main(arguments) == 0
    written = (tmp_path / "result.json").read_bytes()
    result = json.loads(written)
    assert list(result["table1"]) == list(result["real"])[:-1] == list(paper.AND)
    assert result["partitions"]["scores"]["real"]["scenes"] == 52
    green = result["table1"]["green metal"]
    assert list(green["nats"]) == ["position", "colour", "material", "else"]
    assert min(green["score"]) > green["chance"] + 0.2
    assert "size" in result["promoted"]["large sphere"]["nats"]
    assert {"example.png", "size.png", "gamma.png"} <= {
        p.name for p in tmp_path.glob("questions/*")
    }

    capsys.readouterr()
    assert main(arguments) == 0
    assert "table1..." not in capsys.readouterr().err
    assert (tmp_path / "result.json").read_bytes() == written

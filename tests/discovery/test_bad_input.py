import sys

import numpy as np
import pandas as pd
import pytest

import pij

ROWS = np.arange(200)
Y, X = ROWS % 2, np.sin(ROWS[:, None] * np.arange(1, 5))
TEXTS = [f"text {row}" for row in ROWS]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rest": None}, "rest must be given"),
        ({"rest": X[:150]}, "'rest' has 150 rows"),
        ({"rest": np.where(ROWS[:, None] == 7, np.nan, X)}, "row 7"),
        ({"rest": pd.DataFrame({"same": np.ones(200)})}, "'same' is left out: constant"),
        ({"rest": np.zeros((200, 20_001), np.uint8)}, "the limit is 20,000"),
        ({"y": Y[:50], "rest": X[:50]}, "at least 100"),
        ({"y": np.ones(200)}, "constant"),
        ({"y": {}}, "no task"),
        ({"y": {f"t{i}": Y for i in range(51)}}, "from 1 to 50"),
        ({"y": "label"}, "no column 'label'"),
        ({"y": np.where(ROWS < 30, Y, np.nan)}, "left to confirm"),
        ({"y": pij.MultipleChoice(Y == 1)}, "a target for each row"),
        ({"y": pd.Series(Y, ROWS[::-1]), "rest": pd.DataFrame(X)}, "different indexes"),
        ({"concepts": Y}, "concepts must be a table"),
        ({"concepts": {"c": Y[:9]}}, "has 9 rows"),
        ({"candidates": ["size", "shape"]}, "a label for each row"),
        ({"describe": TEXTS[:9]}, "'describe' has 9 rows"),
        ({"kinds": {"rest": "words"}}, "must be one of"),
        ({"kinds": {"rest": "image"}}, "not images"),
        ({"kinds": {"rest": "text"}}, "holds numbers"),
        ({"encoder": 3}, "encoder must be"),
        ({"encoder": "a/b"}, "for texts or images"),
        ({"rest": TEXTS, "encoder": lambda batch: np.zeros((3, 2))}, r"shape \[\d+, width\]"),
        ({"phrases": ["a dog"]}, "needs images"),
        ({"layer": "0"}, "go together"),
        ({"mask": Y}, "for a model"),
        ({"groups": Y, "test": ROWS < 100}, "divide a group"),
        ({"groups": np.zeros(200, int)}, "more rows or groups"),
        ({"seed": -1}, "seeds"),
    ],
)
def test_bad_input_names_its_cause(changes, message):
    arguments = {"concepts": {}, "y": Y, "rest": X} | changes
    with pytest.raises(ValueError, match=message):
        pij.discover(arguments.pop("concepts"), arguments.pop("y"), **arguments)


def test_an_encoder_needs_its_extra_and_a_model(monkeypatch, tmp_path):
    with pytest.raises(OSError, match="No model could be loaded from the folder"):
        pij.discover({}, Y, rest=TEXTS, encoder=tmp_path)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ValueError, match="extra 'embeddings'"):
        pij.discover({}, Y, rest=TEXTS)


@pytest.mark.parametrize(
    "rest",
    [np.zeros((200, 5)), [f"t{row}" for row in ROWS], {"kind": ROWS % 7 == 0}, X[:, 0]],
    ids=["constant", "no word twice", "only a category", "one number"],
)
def test_a_rest_with_next_to_nothing_in_it_gives_nothing(rest, rng):
    assert not pij.discover({}, rng.integers(2, size=200), rest=rest, encoder="none").concepts

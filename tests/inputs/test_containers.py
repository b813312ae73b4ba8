"""One table or array gives one result in every container, and rows line up or are refused."""

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from PIL import Image
from scipy import sparse

import pij
from pij import infoexplain
from pij._inputs import intake
from pij._inputs.fields import as_array
from pij._inputs.table import of_arguments
from tests.random_tables import SEEDS, assert_same_table, random_table


def arrow(frame):
    return pa.Table.from_pandas(frame, preserve_index=False)


def reordered_dataset(frame):
    """It stores its rows backwards."""
    return datasets.Dataset(arrow(frame[::-1])).select(range(len(frame))[::-1])


TABLES = {
    "pandas, shuffled index": lambda frame: frame.set_axis(np.roll(frame.index, 7)),
    "pandas, nullable": lambda frame: frame.convert_dtypes(),
    "pandas, Arrow types": lambda frame: arrow(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "pandas, objects": lambda frame: frame.astype(object),
    "Polars": pl.from_pandas,
    "Arrow": arrow,
    "Arrow, in chunks": lambda frame: pa.concat_tables([arrow(frame)[:9], arrow(frame)[9:]]),
    "Arrow batch": lambda frame: pa.RecordBatch.from_pandas(frame),
    "Hugging Face": reordered_dataset,
    "Hugging Face, as tensors": lambda frame: reordered_dataset(frame).with_format("torch"),
}


@settings(max_examples=6)
@given(SEEDS)
def test_a_table_is_understood_alike_in_every_container(seed):
    frame = random_table(seed, vectors=True, durations=True)
    expected = of_arguments(frame, "y")
    examples = intake.take(frame, ())
    for name, container in TABLES.items():
        table = container(frame)
        assert_same_table(of_arguments(table, "y"), expected, name)
        again = intake.take(table, list(examples.fields.values()))
        np.testing.assert_equal(again.values, examples.values, name)


@settings(max_examples=3)
@given(SEEDS)
def test_a_table_gives_one_reading_and_one_ranking_in_every_container(seed):
    frame = random_table(seed, durations=True)

    def results(container):
        explanations = {"e": container(frame.drop(columns="y"))}
        ranking = infoexplain.compare(explanations, frame["y"].to_numpy(), seeds=1, controls=False)
        return pij.measure(container(frame), "y", seeds=1).to_dict(), ranking.to_dict()

    expected = results(pd.DataFrame)
    for name in ("Polars", "Arrow", "Hugging Face"):
        assert results(TABLES[name]) == expected, name


def tensor(values, dtype=torch.float32):
    return torch.tensor(values).to(dtype).requires_grad_(dtype.itemsize > 1)


ARRAYS = {
    **{
        str(dtype): lambda x, dtype=dtype: tensor(x, dtype)
        for dtype in (torch.float64, torch.float16, torch.bfloat16, torch.float8_e4m3fn)
    },
    "a list of tensors": lambda x: list(tensor(x, torch.bfloat16)),
    "lists of scalar tensors": lambda x: [list(row) for row in tensor(x)],
    "a sparse tensor": lambda x: tensor(x).to_sparse(),
    "a series of tensors": lambda x: pd.Series(np.fromiter(tensor(x), object)),
    "a series of arrays": lambda x: pd.Series(list(x)),
    "CSR": sparse.csr_matrix,
    "COO": sparse.coo_array,
    "DOK, which is a dict": sparse.dok_matrix,
    "Polars' lists": lambda x: pl.Series(x.tolist()),
    "Polars' arrays": pl.Series,
    "Arrow's lists": lambda x: pa.array([[9.0], *x.tolist()])[1:],
    "Arrow's tensors": pa.FixedShapeTensorArray.from_numpy_ndarray,
    "a Polars frame": pl.DataFrame,
    "a dataset's column": lambda x: datasets.Dataset.from_dict({"x": x})["x"],
}


@pytest.mark.parametrize("name", ARRAYS)
def test_an_array_is_the_same_in_every_container(name, rng):
    x = rng.integers(-4, 5, (30, 3)) / 2  # Which 8 bits hold exactly.
    values = ARRAYS[name](x)
    np.testing.assert_array_equal(as_array("x", values), x)
    if name != "a Polars frame":
        np.testing.assert_array_equal(intake.take(values, ()).values["x"], x)
        table = of_arguments(pd.DataFrame({"a": x[:, 0]}), x[:, 1] > 0, values)
        np.testing.assert_array_equal(table.features["else"].values, x)


def test_a_datasets_features_keep_their_meaning(rng):
    names, images = [f"class {i:02}" for i in range(40)], rng.random((400, 2, 3), np.float32)
    labels = np.r_[-1, np.arange(399) % 40]
    features = {"y": datasets.ClassLabel(names=names), "x": datasets.Array2D((2, 3), "float32")}
    data = datasets.Dataset.from_dict({"y": labels, "x": images}, datasets.Features(features))
    table = of_arguments(data, "y")
    assert [table.target.labels[i] for i in table.target.values] == [
        names[label] for label in labels[1:]
    ]
    np.testing.assert_array_equal(table.features["x"].values, images[1:])
    assert of_arguments({"x": images}, data["y"]).target.labels == table.target.labels


def test_a_datasets_pictures_are_arrays(rng):
    pixels = rng.integers(256, size=(20, 4, 5), dtype=np.uint8)
    pictures = [Image.fromarray(one) for one in pixels]
    data = datasets.Dataset.from_dict({"image": pictures, "y": [0, 1] * 10})
    table = of_arguments(data, "y")
    np.testing.assert_array_equal(table.features["image"].values, pixels)
    with pytest.raises(ValueError, match="'x' is left out: lists that are missing or differ"):
        intake.take(datasets.Dataset.from_dict({"x": [*pictures, Image.new("L", (2, 2))]}), ())


_DATASET = datasets.Dataset.from_dict({"a": [1, 2] * 10})


@pytest.mark.parametrize(
    ("value", "named"),
    [
        (pl.LazyFrame({"a": [1]}), "polars.LazyFrame"),
        ((i for i in range(20)), "generator"),
        ({1, 2}, "set"),
        ("table.csv", "str"),
        ([object()] * 20, "object|list"),
        (torch.utils.data.DataLoader([1] * 20), "torch.DataLoader"),
        (torch.empty(20, 2, device="meta"), "torch.Tensor"),
        (_DATASET.to_iterable_dataset(), "datasets.IterableDataset"),
        (datasets.DatasetDict(train=_DATASET), "datasets.DatasetDict"),
        (_DATASET.with_transform(dict), "Dataset has a transform"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_anything_else_is_refused_by_its_type(value, named):
    y = np.arange(20) % 2
    calls = [
        lambda: pij.measure(value, y),
        lambda: pij.measure({"a": value}, y),
        lambda: pij.measure({"b": y}, y, rest=value),
        lambda: pij.learn(pij.start(1), "a", value, y),
        lambda: infoexplain.compare({"e": value}, y),
    ]
    for call in calls:
        with pytest.raises(ValueError, match=named):
            call()


def test_a_list_of_records_is_no_array():
    records, y = [{"a": i % 3} for i in range(20)], np.arange(20) % 2
    for call in [
        lambda: pij.measure({"b": y}, y, rest=records),
        lambda: pij.learn(pij.start(1), "a", records, y),
        lambda: infoexplain.compare({"e": records}, y),
    ]:
        with pytest.raises(ValueError, match="a dict"):
            call()


def test_a_sparse_matrix_is_refused_before_it_is_filled_in():
    with pytest.raises(ValueError, match="10,000,000,000 values; the limit"):
        as_array("x", sparse.coo_array((10**5, 10**5)))


_FRAME = pd.DataFrame(np.random.default_rng(0).random((200, 2)) < 0.5, columns=["a", "b"])
_A, _MOVED = _FRAME["a"], _FRAME["b"].sample(frac=1, random_state=0)
_GIVEN = pij.give(pij.start(1), "a", _FRAME)
MISALIGNED = {
    "concepts": lambda: pij.measure({"a": _A, "b": _MOVED}, _A.to_numpy()),
    "target": lambda: pij.measure({"a": _A}, _MOVED),
    "a frame's target": lambda: pij.measure(_FRAME, _MOVED),
    "rest": lambda: pij.measure(_FRAME[["a"]], _A, rest=_MOVED.to_frame()),
    "groups": lambda: pij.measure(_FRAME, "a", groups=_MOVED),
    "matches": lambda: pij.measure({"a": _A}, pij.MultipleChoice(_MOVED)),
    "give": lambda: pij.give(pij.start(1), "a", {"a": _A, "b": _MOVED}),
    "learn": lambda: pij.learn(pij.start(1), "c", _FRAME, _MOVED),
    "split": lambda: pij.split(_GIVEN, _FRAME, test=_MOVED),
    "interpret": lambda: pij.interpret(_GIVEN, _FRAME, _MOVED),
    "tasks": lambda: pij.interpret_each(_GIVEN, _FRAME, {"t": pij.MultipleChoice(_MOVED)}),
    "audit": lambda: pij.audit(_GIVEN, _FRAME, groups=_MOVED),
    "retest": lambda: pij.retest(pij.measure({"a": _A}, _A), {"a": _A}, _MOVED),
    "compare": lambda: infoexplain.compare({"e": _FRAME}, _MOVED),
    "two explanations": lambda: infoexplain.compare({"e": {"a": _A}, "f": _MOVED}, _A.to_numpy()),
    "rank": lambda: infoexplain.rank(abs, _FRAME, groups=_MOVED),
    "attribute": lambda: infoexplain.attribute(abs, _FRAME, "saliency", 1 * _MOVED),
    "baseline": lambda: infoexplain.attribute(
        abs, _FRAME, "deeplift", 0, baseline=_FRAME.mean()[::-1]
    ),
    "fit_decoder": lambda: infoexplain.fit_decoder(_FRAME, _MOVED),
    "predict": lambda: infoexplain.fit_decoder(_FRAME, _A).predict({"a": _A, "b": _MOVED}),
    "certify": lambda: infoexplain.fit_decoder(_FRAME, _A).certify(_FRAME, _MOVED),
}


@pytest.mark.parametrize("name", MISALIGNED)
def test_inputs_with_different_indexes_are_refused(name):
    with pytest.raises(ValueError, match="different indexes"):
        MISALIGNED[name]()


def test_inputs_with_one_index_are_read_in_any_order():
    frame = _FRAME.sample(frac=1, random_state=1)
    reading = pij.measure({"a": frame["a"], "b": frame["b"].to_numpy()}, frame["a"] & frame["b"])
    assert reading.nats["b"][0] == pytest.approx(np.log(2), abs=0.02)

"""A model gets its inputs in the form in which they came."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from PIL import Image

import pij

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "hired": pd.Timestamp("2015-01-01", tz="UTC")
        + pd.to_timedelta(RNG.integers(3000, size=400), "D"),
        "town": pd.Categorical(RNG.choice(["a", "b", "c"], 400)),
        "age": RNG.integers(20, 70, 400).astype(np.int16),
        "pay": RNG.normal(size=400).astype(np.float32),
        "union": RNG.random(400) < 0.5,
    }
)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas, pa.table])
def test_a_frame_keeps_its_library_and_types_in_every_run(library):
    x = library(FRAME)

    def types(frame):
        return type(frame), [*(frame.schema.types if library is pa.table else frame.dtypes)]

    def model(batch):
        assert types(batch) == types(x)
        own = batch if library is pd.DataFrame else batch.to_pandas()
        return (
            own.hired.dt.year - 2018.5 + (own.town == "a") + own.age / 40 + own.union
        ).to_numpy()

    older = FRAME.age + RNG.normal(size=400) > 45  # In no column, so it is swapped.
    concepts = FRAME.assign(older=older).drop(columns="pay")
    effects = pij.intervene(model, x, concepts, kinds={"hired": "continuous"})
    assert effects.evidence == dict.fromkeys(concepts, "column") | {"older": "labels"}
    shift = effects.difference("hired", "2016-06-01", "2019-06-01", of="score")
    assert shift.value == pytest.approx(3)
    assert effects.gap("town", "a", "b").total.value < 0
    later = effects.predict(x, concepts, "hired", pd.Timestamp("2030-01-01", tz="UTC"))
    assert later[:, 1].min() > 0.999
    if library is not pa.table:
        columns, flag = ["age", "pay"], FRAME.pay > 0
        x = library(FRAME[columns])
        model = lambda batch: np.asarray(batch["pay"]) if types(batch) == types(x) else None  # noqa: E731
        explained = {"pay": np.c_[0 * FRAME.pay, FRAME.pay]}
        ranking = pij.infoexplain.compare(
            explained, flag, x=x, model=model, decoders=["tree"], seeds=1
        )
        assert ranking.faithfulness["pay"].value > 0.5


@pytest.mark.parametrize(
    "form",
    [
        lambda a, b: [*map(list, zip(a, b, strict=True))],
        lambda a, b: np.c_[a, b],
        lambda a, b: [{"text_pair": two, "text": one} for one, two in zip(a, b, strict=True)],
        lambda a, b: {"text_pair": b, "text": a},
        lambda a, b: pd.DataFrame({"premise": a, "hypothesis": b}),
        lambda a, b: pl.DataFrame({"premise": a, "hypothesis": b}),
    ],
)
def test_pairs_of_texts_in_any_form_and_their_substitutions(form, language):
    model, first = language.model("BertForSequenceClassification"), ["a cat is good"] * 40
    options = {
        "tokenizer": language.tokenizer,
        "edit": pij.substitutions({"pet": {"cat": "cat", "dog": "dog"}}),
    }
    found, expected = (
        pij.intervene(model, x, language.concepts, **options).difference(
            "pet", "cat", "dog", of="score"
        )
        for x in (form(first, language.texts), [*zip(first, language.texts, strict=True)])
    )
    assert found == pytest.approx(expected, abs=1e-5) and abs(found.value) > 0.01


LIT = np.arange(60) % 2


@pytest.fixture
def paths(tmp_path):
    """Palette images, whose colour is lost if their bytes are taken for grey."""
    for row, lit in enumerate(LIT):
        image = Image.new("P", (64, 64))
        image.putpalette([200 * int(lit), row, 0])
        image.save(tmp_path / f"{row}.PNG")
    return [tmp_path / f"{row}.PNG" for row in range(60)]


class Red(torch.nn.Module):
    def forward(self, x):
        return x[:, 0, 0, 0] / 20 - 5


def test_paths_are_opened_and_edited_a_batch_at_a_time(paths):
    def edit(images, name, values, rows):
        assert len(images) <= 32 and [one.getpixel((0, 0))[1] for one in images] == [*rows]
        return [
            Image.new("RGB", one.size, (200 * int(v), 0, 0))
            for one, v in zip(images, values, strict=True)
        ]

    def transform(image):
        return torch.tensor(np.array(image)).float()

    effects = pij.intervene(
        Red().eval(), paths, {"lit": LIT}, edit=edit, transform=transform, batch=8
    )
    assert effects.difference("lit", 0, 1, of="score").value == 10
    assert effects._pictures("lit") is not None
    with pytest.raises(ValueError, match="transform="):
        pij.intervene(Red().eval(), paths, {"lit": LIT})
    paths[7].write_text("no picture")
    with pytest.raises(OSError, match=r"7\.PNG' cannot be read"):
        pij.intervene(Red().eval(), paths, {"lit": LIT}, transform=transform)


class Generated(torch.utils.data.Dataset):
    def __init__(self, item, count=60):
        self.item, self.count = item, count

    def __len__(self):
        return self.count

    def __getitem__(self, row):
        return self.item(np.full((1, 224, 224), 200 * (row % 2), np.float32), row % 2)


def test_a_dataset_is_never_held_whole():
    def edit(batch, name, values):
        return batch * 0 + 200 * torch.tensor(values)[:, None, None, None]

    data, lit = Generated(lambda x, y: (x, y), 600), np.arange(600) % 2
    tracemalloc.start()
    effects = pij.intervene(Red().eval(), data, {"lit": lit}, edit=edit)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert effects.flips["lit"].value == 1 and peak < 600 * 224 * 224 * 4 / 4


def test_an_array_is_copied_once_for_an_edit():
    x = np.zeros((400, 224, 224, 1), np.uint8)
    x[1::2, 0, 0] = 200

    def edit(x, name, values):
        x[:, 0, 0, 0] = 200 * values
        return x

    tracemalloc.start()
    pij.intervene(lambda b: b[:, 0, 0, 0] / 20 - 5, x, {"lit": np.arange(400) % 2}, edit=edit)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.6 * x.nbytes


class Masked(torch.nn.Module):
    def forward(self, x, mask=None):
        return (x if mask is None else x * mask)[:, 0, 0, 0] / 20 - 5


def test_a_datasets_items_may_name_the_models_arguments():
    data = Generated(lambda x, y: {"x": x, "mask": 0 * x + 0.75, "label": y})
    effects = pij.intervene(Masked().eval(), data, {"lit": LIT}, pairs=np.arange(60) // 2)
    assert effects.difference("lit", 0, 1, of="score").value == 7.5


class Endless(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(LIT)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (Generated(lambda x, y: (x, x, y)), "may be a target, or the model's argument 'mask'"),
        (Generated(lambda x, y: (x + RNG.normal(0, 50), y)), "random transform"),
        (
            torch.utils.data.DataLoader(Generated(lambda x, y: x), sampler=range(59, -1, -1)),
            "a way of its own",
        ),
        (Endless(), "IterableDataset"),
    ],
)
def test_a_dataset_that_cannot_be_matched_with_its_labels_or_model_is_refused(data, message):
    with pytest.raises(ValueError, match=message):
        pij.intervene(Masked().eval(), data, {"lit": LIT})


def test_attributions_at_an_embedding_are_not_taken_for_classes():
    x = RNG.integers(9, size=(100, 6))
    with pytest.raises(ValueError, match="sum over that axis"):
        pij.infoexplain.compare({"layer": RNG.normal(size=(100, 6, 16))}, x[:, 0] > 4, x=x)

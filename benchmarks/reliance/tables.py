"""Real tables for the test bed, each with the label that its models learn, in a column "label"."""

import functools
import gzip
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
from mlxtend.data import autompg_data
from sklearn import datasets

DEVELOPED = ("bikes", "wine", "titanic", "biopsies", "digits")
SET_ASIDE = ("clevr", "strokes", "tumours", "diabetes", "penguins")
FRESH = ("cultivars", "proteins", "fires", "cars", "reviews")


def bikes(data: Path) -> pd.DataFrame:
    table = pd.read_csv(data / "tables/hour.csv").rename(columns={"cnt": "label"})
    table = table.drop(columns=["instant", "dteday", "casual", "registered"])
    return table.astype(dict.fromkeys(["season", "weekday", "weathersit"], str))


def wine(data: Path) -> pd.DataFrame:
    table = pd.read_csv(data / "tables/winequality-white.csv", sep=";")
    return table.rename(columns={"quality": "label"})


def titanic(data: Path) -> pd.DataFrame:
    table = pd.read_csv(data / "titanic/titanic3.csv").rename(columns={"survived": "label"})
    table["deck"] = table["cabin"].str[0].fillna("unknown")
    table["party"] = table.groupby("ticket")["ticket"].transform("size")
    table["name length"] = table["name"].str.len()
    table = table.drop(columns=["name", "ticket", "cabin", "boat", "body", "home.dest"])
    return table.fillna({"age": table["age"].median()}).dropna()


def biopsies(data: Path) -> pd.DataFrame:
    names = [
        "id",
        "clump",
        "size",
        "shape",
        "adhesion",
        "cell",
        "nuclei",
        "chromatin",
        "nucleoli",
        "mitoses",
        "label",
    ]
    table = pd.read_csv(data / "tables/breast-cancer-wisconsin.data", names=names, na_values="?")
    return table.drop(columns="id").dropna()


def digits(data: Path) -> pd.DataFrame:
    """The ink in each of 16 squares of scikit-learn's small digits, less the emptiest column."""
    found = datasets.load_digits()
    ink = found.images.reshape(-1, 4, 2, 4, 2).sum(axis=(2, 4))[:, :, 1:].reshape(-1, 12)
    return pd.DataFrame(ink).add_prefix("square ").assign(label=found.target)


def clevr(data: Path) -> pd.DataFrame:
    """One row for each object. The label is its distance from the camera."""
    file = data / "clevr/CLEVR_v1.0/scenes/CLEVR_train_scenes.json"
    rows = [
        {key: one[key] for key in ("color", "size", "shape", "material", "rotation")}
        | dict(zip(("x", "y"), one["3d_coords"], strict=False))
        | dict(zip(("across", "down", "label"), one["pixel_coords"], strict=True))
        | {"objects": len(scene["objects"])}
        for scene in json.loads(file.read_text())["scenes"]
        for one in scene["objects"]
    ]
    return pd.DataFrame(rows)


def strokes(data: Path) -> pd.DataFrame:
    """The ink and its moments in MNIST's test images."""

    def read(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((data / "mnist" / name).read_bytes())[header:], "u1")

    images = read("t10k-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28) / 255
    down, across = (np.indices((28, 28)) - 13.5) / 14
    weights = {"height": down**2, "width": across**2, "slant": down * across, "top": down < 0}
    weights |= {"left": across < 0, "lean": down**3, "middle": down**2 + across**2 < 0.05}
    ink = images.sum(axis=(1, 2))
    table = pd.DataFrame(
        {name: np.sum(images * w, axis=(1, 2)) / ink for name, w in weights.items()}
    )
    edges = np.abs(np.diff(images)).sum(axis=(1, 2))
    return table.assign(ink=ink, edges=edges, label=read("t10k-labels-idx1-ubyte.gz", 8))


def tumours(data: Path) -> pd.DataFrame:
    return datasets.load_breast_cancer(as_frame=True).frame.rename(columns={"target": "label"})


def diabetes(data: Path) -> pd.DataFrame:
    table = datasets.load_diabetes(as_frame=True, scaled=False).frame
    return table.rename(columns={"target": "label"})


def penguins(data: Path) -> pd.DataFrame:
    table = pd.read_csv(data / "tables/penguins.csv").dropna().astype({"year": str})
    return table.rename(columns={"body_mass_g": "label"})


def cultivars(data: Path) -> pd.DataFrame:
    return datasets.load_wine(as_frame=True).frame.rename(columns={"target": "label"})


def proteins(data: Path) -> pd.DataFrame:
    names = ["mcg", "gvh", "lip", "chg", "aac", "alm1", "alm2", "label"]
    table = pd.read_csv(data / "tables/ecoli.csv", names=names)
    return table.assign(label=(table["label"] == "cp").astype(int))


def fires(data: Path) -> pd.DataFrame:
    """Less the second title and header, and the row that lacks a comma."""
    _, header, *lines = (data / "tables/Algerian_forest_fires.csv").read_text().splitlines()
    rows = [line for line in lines if line[:1].isdigit() and line.count(",") == header.count(",")]
    table = pd.read_csv(io.StringIO("\n".join([header, *rows]))).rename(columns=str.strip)
    label = (table["Classes"].str.strip() == "fire").astype(int)
    return table.drop(columns=["year", "Classes"]).assign(label=label)


def cars(data: Path) -> pd.DataFrame:
    names = ["cylinders", "displacement", "power", "weight", "acceleration", "year", "origin"]
    x, economy = autompg_data()
    return pd.DataFrame(x[:, :7], columns=names).astype({"origin": str}).assign(label=economy)


def reviews(data: Path) -> pd.DataFrame:
    table = pd.read_csv(data / "cebab/observed.csv").dropna(subset="stars")
    named = table[["food", "service", "ambiance", "noise", "cuisine", "price_tier"]].fillna("none")
    text = table["text"].str
    counts = {"length": text.len(), "capitals": text.count("[A-Z]"), "commas": text.count(",")}
    return named.assign(**counts, label=table["stars"])


_READERS = [bikes, wine, titanic, biopsies, digits, clevr, strokes, tumours, diabetes, penguins]
_READERS += [cultivars, proteins, fires, cars, reviews]


@functools.cache
def load(name: str, data: Path) -> pd.DataFrame:
    return {reader.__name__: reader for reader in _READERS}[name](data)

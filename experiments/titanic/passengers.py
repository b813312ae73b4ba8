"""The 1,309 passengers (Cason and Harrell), as the 12 features of Captum's Titanic tutorial."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import fetch_openml

from pij._files import files
from pij._files.layout import Layout
from pij._inputs.sheet import Sheet

_SOURCE = "https://hbiostat.org/data/repo/titanic3.csv"
_NUMBERS = ("age", "sibsp", "parch", "fare")
_CATEGORIES = {"sex": ("female", "male"), "embarked": ("c", "q", "s"), "pclass": (1, 2, 3)}

FEATURES = (*_NUMBERS, *(f"{k}_{v}" for k, values in _CATEGORIES.items() for v in values))


def load(folder: Path | None) -> tuple[np.ndarray, np.ndarray]:
    """Features [n, 12] and who survived, from titanic/titanic3.csv or else from OpenML."""
    path = None if folder is None else folder / "titanic" / "titanic3.csv"
    try:
        if path is None:
            return _features(Sheet.of(fetch_openml("titanic", version=1).frame.items()))
        return _features(files.read(path, Layout(), "survived"))
    except (OSError, ValueError) as error:
        raise OSError(
            f"Cannot read {path or 'the Titanic table from OpenML'}: {str(error).strip()} Get "
            f"{_SOURCE}, keep it as it is in DIR/titanic, and pass --data DIR."
        ) from error


def _features(sheet: Sheet) -> tuple[np.ndarray, np.ndarray]:
    names = (*_NUMBERS, *_CATEGORIES, "survived")
    table = pd.DataFrame(
        {n: sheet.cells[sheet.find(n)].astype("string").str.strip() for n in names}
    )
    numbers = table[list(_NUMBERS)].replace(["", "NA"], None).astype(float)
    if len(table) < 100 or numbers.isna().all().any():
        raise ValueError("it has under 100 rows, or an empty column.")
    columns = [numbers.fillna(numbers.mean()).to_numpy()]
    for name, values in (_CATEGORIES | {"survived": (0, 1)}).items():
        cells = table[name].str.lower().str.removesuffix(".0")
        columns.append(cells.fillna("").to_numpy(str)[:, None] == np.array(values, str)[None])
        unknown = ~columns[-1].any(axis=1)
        if name == "embarked":  # Two passengers have no port.
            unknown &= cells.fillna("").to_numpy(str) != ""
        if unknown.any():
            raise ValueError(f"'{name}' holds {cells[unknown].iloc[0]!r}, not one of {values}.")
    return np.hstack(columns[:-1]).astype(np.float32), columns[-1].argmax(axis=1)

"""Models of several kinds, trained on some columns of real tables. They ignore the other columns.

The tables and kinds of model that are `ASIDE` had no part in the design of any method.
"""

import dataclasses
import itertools
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import datasets, discriminant_analysis, ensemble, naive_bayes, neighbors, svm
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

USUAL, ASIDE = "usual", "aside"
_LEARNERS: dict[str, dict[str, Callable[[int], Any]]] = {
    USUAL: {
        "linear": lambda seed: LogisticRegression(),
        "boosting": lambda seed: ensemble.HistGradientBoostingClassifier(
            max_iter=30, max_depth=4, random_state=seed
        ),
        "forest": lambda seed: ensemble.RandomForestClassifier(
            20, min_samples_leaf=5, random_state=seed
        ),
        "network": lambda seed: MLPClassifier((24,), learning_rate_init=0.01, random_state=seed),
    },
    ASIDE: {
        "kernel": lambda seed: svm.SVC(),
        "neighbours": lambda seed: neighbors.KNeighborsClassifier(15),
        "naive Bayes": lambda seed: naive_bayes.GaussianNB(var_smoothing=1e-3),
        "quadratic": lambda seed: discriminant_analysis.QuadraticDiscriminantAnalysis(
            reg_param=0.1
        ),
    },
}
_COLUMNS, _READ, _TAUGHT = 6, 4, 800
_FEW = 7  # A column with no more values is a category.
TABLES = {USUAL: ("bikes", "wine", "titanic"), ASIDE: ("cancer", "penguins", "diabetes")}


def table(folder: Path, name: str) -> tuple[pd.DataFrame, np.ndarray]:
    """Columns of numbers, and a yes-or-no target."""
    if name == "bikes":
        frame = pd.read_csv(folder / "tables/hour.csv")
        x, y = frame.loc[:, "season":"windspeed"], frame.cnt > 200
    elif name == "wine":
        x = pd.read_csv(folder / "tables/winequality-white.csv", sep=";")
        y = x.pop("quality") > 5
    elif name == "titanic":
        kept = ["survived", "pclass", "sex", "age", "sibsp", "parch", "fare", "embarked"]
        x = pd.read_csv(folder / "titanic/titanic3.csv")[kept].dropna()
        y = x.pop("survived") > 0
    elif name == "cancer":
        path = folder / "tables/breast-cancer-wisconsin.data"
        x = pd.read_csv(path, header=None, na_values="?").dropna().iloc[:, 1:].add_prefix("test ")
        y = x.pop("test 10") == 4
    elif name == "penguins":
        x = pd.read_csv(folder / "tables/penguins.csv").dropna()
        y = x.pop("sex") == "male"
    else:
        x, progress = datasets.load_diabetes(return_X_y=True, as_frame=True)
        y = progress > progress.median()
    coded = {n: c if c.dtype.kind in "fi" else pd.factorize(c)[0] for n, c in x.items()}
    return pd.DataFrame(coded).astype(float).reset_index(drop=True), y.to_numpy()


@dataclasses.dataclass(frozen=True)
class Trained:
    """An estimator for frames like `population`, of which it reads the columns in `read`."""

    about: str
    population: pd.DataFrame
    read: list[str]
    learner: Any

    @classmethod
    def draw(cls, folder: Path, part: str, seed: int) -> "Trained":
        rng = np.random.default_rng([seed, part == ASIDE])
        kinds = [*itertools.product(TABLES[part], _LEARNERS[part])]
        name, kind = kinds[seed % len(kinds)]
        x, y = table(folder, name)
        x = x[rng.choice(x.columns, _COLUMNS, replace=False)]
        read, rows = [*x.columns[:_READ]], rng.permutation(len(x))[:_TAUGHT]
        learner = make_pipeline(StandardScaler(), _LEARNERS[part][kind](seed))
        with warnings.catch_warnings(action="ignore"):  # A network may stop early.
            learner.fit(x[read].to_numpy()[rows], y[rows])
        return cls(f"{name}, {kind}", x, read, learner)

    @property
    def kinds(self) -> dict[str, str]:
        few = self.population.nunique() <= _FEW
        return {name: "categorical" if few[name] else "continuous" for name in self.population}

    def __call__(self, x: pd.DataFrame) -> np.ndarray:
        """The logit."""
        values = x[self.read].to_numpy()
        if hasattr(self.learner, "decision_function"):
            return self.learner.decision_function(values)
        chance = self.learner.predict_proba(values)[:, 1].clip(0.01, 0.99)
        return np.log(chance / (1 - chance))

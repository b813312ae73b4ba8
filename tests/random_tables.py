"""Random tables with every kind of column, for the tests of containers and formats."""

import numpy as np
import pandas as pd
from hypothesis import strategies as st

SEEDS = st.integers(0, 2**31 - 1)


def random_table(seed, vectors=False, durations=False):
    rng = np.random.default_rng(seed)
    n = int(rng.integers(60, 200))

    def gaps(values):
        return pd.Series(values).mask(rng.random(n) < rng.choice([0, 0.2]))

    columns = {
        "price": rng.integers(20_000, 90_000, n),
        "größe": gaps(rng.normal(size=n).round(rng.integers(2, 8)) * 10.0 ** rng.integers(-6, 6)),
        "weight": gaps(rng.uniform(1, 900, n).round(3)),
        "season": gaps(rng.integers(1, 5, n)),
        "home town": gaps(rng.choice(["Köln", "São Paulo, SP", "St. John's", 'a "b"'], n)),
        "flag": rng.random(n) < 0.5,
        "rank": rng.permutation(n) + 1,
        "code": [f"P{i}" for i in rng.permutation(n)],
    }
    if durations:
        columns["wait"] = gaps(pd.to_timedelta(rng.integers(10**6, size=n), "s"))
    if vectors:
        columns["vector"] = list(rng.normal(size=(n, 3)))
    columns["y"] = np.where((columns["price"] > 50_000) & columns["flag"], "sold", "kept")
    return pd.DataFrame({name: columns[name] for name in rng.permutation(list(columns))})


def assert_same_table(found, expected, name=""):
    def content(table):
        columns = [table.target, *table.features.values()]
        warnings = sorted(doubt.code for doubt in table.doubts)
        return {c.name: (c.values, c.labels) for c in columns}, warnings

    np.testing.assert_equal(content(found), content(expected), name)

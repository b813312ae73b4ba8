import dataclasses

import numpy as np
import pandas as pd
import pytest


@dataclasses.dataclass
class Planter:
    """Draws factors, and embeddings with a random point for each value of each."""

    rng: np.random.Generator
    rows: int = 1500

    def flag(self, share=0.5):
        return (self.rng.random(self.rows) < share).astype(int)

    def noisy(self, flags, share=0.05):
        return flags ^ self.flag(share)

    def embedded(self, *factors, width=24, noise=0.1):
        points = (self.rng.normal(size=(f.max() + 1, width))[f] / width**0.5 for f in factors)
        return sum(points) + noise * self.rng.normal(size=(self.rows, width))

    def texts(self, **words):
        """Filler, with each word where its flag is set."""
        filler = self.rng.choice([f"w{i}" for i in range(40)], (self.rows, 6)).tolist()
        return [
            " ".join([*some[:3], *(word for word, has in words.items() if has[row]), *some[3:]])
            for row, some in enumerate(filler)
        ]

    def table(self):
        """Its target needs a site and an age, of which some are missing."""
        site, age = self.rng.choice(["north", "south", "east"], self.rows), self.flag() * 30.0
        age += self.rng.uniform(20, 49.5, self.rows).round(1)
        y = (site == "north") & (age > 49.8)
        height = np.where(self.flag(0.1), np.nan, self.rng.normal(170, 10, self.rows))
        return pd.DataFrame({"site": site, "age": age, "height": height, "y": y})


@pytest.fixture
def plant(rng):
    return Planter(rng)


@pytest.fixture(scope="session")
def planter():
    return Planter

import dataclasses

import numpy as np
import pytest
import torch


@dataclasses.dataclass
class Mixed:
    """Vectors that add a cause, a bystander that agrees with it in 90%, and an unnamed factor."""

    x: np.ndarray
    cause: np.ndarray
    bystander: np.ndarray
    unnamed: np.ndarray
    axes: np.ndarray

    @classmethod
    def draw(cls, rng, rows=2000):
        cause, unnamed = rng.integers(2, size=(2, rows))
        bystander = cause ^ (rng.random(rows) < 0.1)
        axes = np.linalg.qr(rng.normal(size=(12, 3))).Q.T
        x = (np.c_[cause, bystander, unnamed] * 2 - 1) @ axes + 0.1 * rng.normal(size=(rows, 12))
        return cls(x.astype(np.float32), cause, bystander, unnamed, axes.astype(np.float32))

    @property
    def concepts(self):
        return {"cause": self.cause, "bystander": self.bystander}

    def function(self, batch):
        return 4 * batch @ self.axes[0]

    def edit(self, x, name, values):
        place = list(self.concepts).index(name)
        return x + (2 * (values - self.concepts[name]))[:, None].astype("f4") * self.axes[[place]]

    def network(self):
        """Its hidden layers hold all three factors, and its output reads the cause alone."""
        layers = [torch.nn.Linear(12, 6), torch.nn.ReLU(), torch.nn.Linear(6, 2)]
        with torch.no_grad():
            layers[0].weight[:] = torch.tensor(np.r_[self.axes, -self.axes])
            layers[2].weight[:] = 4 * torch.eye(6)[[3, 0]]
            layers[0].bias[:], layers[2].bias[:] = 0, 0
        return torch.nn.Sequential(*layers).eval()


@pytest.fixture(scope="session")
def mixed():
    return Mixed.draw(np.random.default_rng(5))


@pytest.fixture
def draw_mixed():
    return Mixed.draw

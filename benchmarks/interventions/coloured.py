"""Networks that lean on a digit's colour, and digits that can be recoloured."""

import dataclasses
import itertools
from typing import Any

import numpy as np
import torch
from flax import nnx
from torch import nn

# How often a training digit has the colour of its class. The first of each is chance.
CUES = {2: (0.5, 0.85, 0.97, 1.0), 10: (0.1, 0.7, 0.95, 1.0)}
PALETTES = {
    2: np.array([[1, 0, 0], [0, 1, 0]], np.float32),
    10: np.array(
        [c for c in itertools.product([0, 0.5, 1], repeat=3) if max(c) == 1][::2], np.float32
    ),
}
_EPOCHS = 4


@dataclasses.dataclass(frozen=True)
class Painted:
    """With two colours the class is whether the digit is over 4, and with ten it is the digit."""

    x: np.ndarray
    digit: np.ndarray
    colour: np.ndarray
    label: np.ndarray
    colours: int

    @classmethod
    def of(
        cls, grey: np.ndarray, digit: np.ndarray, colours: int, cue: float, rng: np.random.Generator
    ) -> "Painted":
        label = digit // 5 if colours == 2 else digit
        other = (label + rng.integers(1, colours, len(digit))) % colours
        colour = np.where(rng.random(len(digit)) < cue, label, other)
        small = grey.reshape(-1, 1, 14, 2, 14, 2).mean(axis=(3, 5), dtype=np.float32)
        return cls(small * PALETTES[colours][colour, :, None, None], digit, colour, label, colours)

    def recolour(self, x: np.ndarray, name: str, values: np.ndarray) -> np.ndarray | None:
        if name != "colour":
            return None
        grey = x.max(axis=1, keepdims=True)  # Every colour has a channel at 1.
        return grey * PALETTES[self.colours][values, :, None, None]


def network(kind: str, classes: int) -> nn.Sequential:
    if kind == "mlp":
        body = [nn.Flatten(), nn.Linear(588, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU()]
    else:
        body = [nn.Conv2d(3, 16, 3, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU()]
        body += [nn.Flatten(), nn.Linear(512, 64), nn.ReLU()]
    return nn.Sequential(*body, nn.Linear(64, classes))


def trained(kind: str, data: Painted, seed: int) -> nn.Sequential:
    torch.manual_seed(seed)
    model = network(kind, data.colours)
    optimiser = torch.optim.Adam(model.parameters(), 2e-3)
    x, y = torch.tensor(data.x), torch.tensor(data.label, dtype=torch.long)
    for _ in range(_EPOCHS):
        for rows in torch.randperm(len(x)).split(64):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
            optimiser.step()
    return model.eval()


def in_flax(model: nn.Sequential) -> nnx.Sequential:
    """The same network and weights. Its feature maps have their channels last."""
    rngs = nnx.Rngs(0)
    layers: list[Any] = [lambda x: x.transpose(0, 2, 3, 1)]
    for part in model:
        if isinstance(part, nn.Linear):
            layers.append(nnx.Linear(part.in_features, part.out_features, rngs=rngs))
            layers[-1].kernel[...] = part.weight.detach().numpy().T
        elif isinstance(part, nn.Conv2d):
            shape = part.in_channels, part.out_channels, (3, 3), 2
            layers.append(nnx.Conv(*shape, padding=1, rngs=rngs))
            layers[-1].kernel[...] = part.weight.detach().numpy().transpose(2, 3, 1, 0)
        else:
            layers.append(nnx.relu if isinstance(part, nn.ReLU) else _flatten)
            continue
        layers[-1].bias[...] = part.bias.detach().numpy()
    return nnx.Sequential(*layers)


def _flatten(x: Any) -> Any:
    return x.transpose(0, 3, 1, 2).reshape(len(x), -1)


@torch.no_grad()
def true_flips(model: nn.Module, data: Painted) -> float:
    """Over every row and every other colour."""
    before = model(torch.tensor(data.x)).argmax(1)
    shares = []
    for step in range(1, data.colours):
        edited = data.recolour(data.x, "colour", (data.colour + step) % data.colours)
        shares.append((model(torch.tensor(edited)).argmax(1) != before).float().mean().item())
    return float(np.mean(shares))

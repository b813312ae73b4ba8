"""The paper's question model in plain PyTorch, one seed at a time, as the yardstick for speed.

It has Table 4's networks, Bernoulli codes with learned priors, and Adam. The data stays on the
device, and there is no data loader to wait for.
"""

import itertools
import math
from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from experiments.clevr_questions import paper

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_LEARNING_RATE = 3e-3
_GAMMA = 0.04
_SCAN_STEPS = 1000  # The temperature falls once in so many.


def versions() -> dict[str, str]:
    return {"torch": str(torch.__version__), "torch_device": DEVICE}


def _mlp(inputs: int, hidden: tuple[int, ...], outputs: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for before, after in itertools.pairwise((inputs, *hidden)):
        layers += [nn.Linear(before, after), nn.LayerNorm(after), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(hidden[-1], outputs))


class Model(nn.Module):
    """From each partition [batch, pictures, objects, width] to a logit for each picture."""

    def __init__(self, widths: Mapping[str, int], slots: int) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(_mlp(w, *paper.TABLE_4[name]) for name, w in widths.items())
        bits = sum(paper.TABLE_4[name][1] for name in widths)
        self.prior = nn.Parameter(torch.zeros(bits))
        self.for_objects = _mlp(bits, paper.FOR_OBJECTS, 1)
        self.for_pictures = _mlp(slots, paper.FOR_PICTURES, 1)

    def forward(
        self, partitions: list[Tensor], mask: Tensor, temperature: float
    ) -> tuple[Tensor, Tensor]:
        """The logits, and the rate plus the prior's entropy."""
        logits = torch.cat([f(x) for f, x in zip(self.encoders, partitions, strict=True)], dim=-1)
        noisy = logits + torch.logit(torch.rand_like(logits), 1e-6)
        soft = torch.sigmoid(noisy / temperature)
        bits = (noisy > 0).float() + soft - soft.detach()
        scores = self.for_objects(bits)[..., 0] * mask
        on, prior = torch.sigmoid(logits), self.prior
        rate = on * (logits - prior) - functional.softplus(logits) + functional.softplus(prior)
        entropy = functional.softplus(prior) - torch.sigmoid(prior) * prior
        penalty = (rate.sum(-1) * mask).sum() / mask.sum() + entropy.sum()
        return self.for_pictures(scores)[..., 0], penalty


class Trainer:
    """One seed's model on one task.

    Args:
        partitions: Name -> [scenes, objects, width].
        mask: Which of those slots hold an object.
        members, answers: The scenes in each question, and the place of the right one.
    """

    def __init__(
        self,
        partitions: Mapping[str, np.ndarray],
        mask: np.ndarray,
        members: np.ndarray,
        answers: np.ndarray,
        seed: int = 0,
    ) -> None:
        torch.manual_seed(seed)
        *self.partitions, self.mask = (
            torch.tensor(array, dtype=torch.float32, device=DEVICE)
            for array in (*partitions.values(), mask)
        )
        self.members, self.answers = (
            torch.tensor(array, dtype=torch.long, device=DEVICE) for array in (members, answers)
        )
        widths = {name: x.shape[-1] for name, x in partitions.items()}
        self.model = Model(widths, mask.shape[1]).to(DEVICE)
        self.optimiser = torch.optim.Adam(self.model.parameters(), _LEARNING_RATE, fused=True)

    def _answer(self, rows: Tensor, temperature: float) -> tuple[Tensor, Tensor]:
        scenes = self.members[rows]
        return self.model([x[scenes] for x in self.partitions], self.mask[scenes], temperature)

    def steps(self, rows: np.ndarray, batch: int, warm_up: int) -> Iterator[Tensor]:
        """Trains for ever, at first with γ = 0, and yields each loss."""
        training = torch.tensor(rows, device=DEVICE)
        for step in itertools.count():
            some = training[torch.randint(len(rows), (batch,), device=DEVICE)]
            logits, penalty = self._answer(some, math.exp(-5 * (step / _SCAN_STEPS % 1)))
            gamma = _GAMMA * (step >= warm_up)
            loss = functional.cross_entropy(logits, self.answers[some]) + gamma * penalty
            self.optimiser.zero_grad()
            loss.backward()
            self.optimiser.step()
            yield loss.detach()

    def accuracy(self, rows: np.ndarray) -> float:
        with torch.no_grad():
            right = [
                self._answer(some, 1.0)[0].argmax(-1) == self.answers[some]
                for some in torch.tensor(rows, device=DEVICE).split(1024)
            ]
        return torch.cat(right).float().mean().item()

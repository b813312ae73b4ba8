"""The paper's question model in PyTorch, as the yardstick for speed.

It has Table 4's networks, Bernoulli codes with learned priors, and fused Adam. The data stays on
the device, with no loader to wait for. The *plain* version is what one would write first. The
*fair* one has the savings that pij takes: it skips padding, encodes each category once, and trains
several runs at a time. On a GPU those share a `vmap`, and on a CPU each core has a process.
"""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_LEARNING_RATE = 3e-3
_GAMMA = 0.04
_SCAN_STEPS = 1000  # The temperature falls once in so many.
_SPARE_DEVIATIONS = 2.0  # Of the objects in a batch, for which a `vmap` keeps room, as pij does.


class Problem(NamedTuple):
    """One task, and the sizes of the networks.

    Attributes:
        partitions: Name -> numbers [scenes, objects, width], or categories [scenes, objects].
        mask: Which of those slots hold an object.
        members, answers: The scenes in each question, and the place of the right one.
        encoders: Name -> the hidden layers and the bits.
        for_objects, for_pictures: The hidden layers of the head's two parts.
    """

    partitions: Mapping[str, np.ndarray]
    mask: np.ndarray
    members: np.ndarray
    answers: np.ndarray
    encoders: Mapping[str, tuple[tuple[int, ...], int]]
    for_objects: tuple[int, ...]
    for_pictures: tuple[int, ...]


def versions() -> dict[str, str]:
    return {"torch": str(torch.__version__), "torch_device": DEVICE}


def _mlp(inputs: int, hidden: tuple[int, ...], outputs: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for before, after in itertools.pairwise((inputs, *hidden)):
        layers += [nn.Linear(before, after), nn.LayerNorm(after), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(hidden[-1], outputs))


class Model(nn.Module):
    """From the partitions of some objects to a logit for each picture."""

    def __init__(self, problem: Problem, fair: bool) -> None:
        super().__init__()
        self.fair = fair
        self.encoders = nn.ModuleList(
            _mlp(int(x.max()) + 1 if x.ndim == 2 else x.shape[-1], *problem.encoders[name])
            for name, x in problem.partitions.items()
        )
        bits = sum(problem.encoders[name][1] for name in problem.partitions)
        self.prior = nn.Parameter(torch.zeros(bits))
        self.for_objects = _mlp(bits, problem.for_objects, 1)
        self.for_pictures = _mlp(problem.mask.shape[1], problem.for_pictures, 1)

    def _encoded(self, encoder: nn.Sequential, x: Tensor) -> Tensor:
        if x.is_floating_point():
            return encoder(x)
        each = torch.eye(encoder[0].in_features, device=x.device)
        return encoder(each).index_select(0, x) if self.fair else encoder(each.index_select(0, x))

    def forward(
        self, partitions: list[Tensor], slots: Tensor, mask: Tensor, temperature: float
    ) -> tuple[Tensor, Tensor]:
        """The logits, and the rate plus the prior's entropy.

        Args:
            partitions: Each [objects, ...].
            slots: Where each object lies in the flattened mask.
            mask: Shape [batch, pictures, slots].
            temperature: Of the bits' gradient.
        """
        logits = torch.cat(list(map(self._encoded, self.encoders, partitions)), dim=-1)
        noisy = logits + torch.logit(torch.rand_like(logits), 1e-6)
        soft = torch.sigmoid(noisy / temperature)
        bits = (noisy > 0).float() + soft - soft.detach()
        real = mask.flatten()[slots]
        scores = self.for_objects(bits)[:, 0] * real
        scores = torch.zeros_like(mask.flatten()).scatter(0, slots, scores).view_as(mask)
        on, prior = torch.sigmoid(logits), self.prior
        rate = on * (logits - prior) - functional.softplus(logits) + functional.softplus(prior)
        entropy = functional.softplus(prior) - torch.sigmoid(prior) * prior
        penalty = rate.sum(-1) @ real / real.sum() + entropy.sum()
        return self.for_pictures(scores)[..., 0], penalty


class Trainer:
    """A model for each of some runs on one problem."""

    def __init__(self, problem: Problem, fair: bool = True, seed: int = 0, runs: int = 1) -> None:
        torch.manual_seed(seed)
        self.partitions = [
            torch.tensor(x, dtype=torch.long if x.ndim == 2 else torch.float32)
            .flatten(0, 1)
            .to(DEVICE)
            for x in problem.partitions.values()
        ]
        self.mask = torch.tensor(problem.mask, dtype=torch.float32, device=DEVICE)
        self.members, self.answers = (
            torch.tensor(array, dtype=torch.long, device=DEVICE)
            for array in (problem.members, problem.answers)
        )
        objects = problem.mask.sum(axis=1)[problem.members].sum(axis=1)
        self.usual = float(objects.mean()), float(objects.std())
        models = [Model(problem, fair).to(DEVICE) for _ in range(runs)]
        self.model, self.runs = models[0], runs
        self.stacked = torch.func.stack_module_state(models)[0]
        weights = self.model.parameters() if runs == 1 else self.stacked.values()
        self.optimiser = torch.optim.Adam(weights, _LEARNING_RATE, fused=True)

    def _inputs(self, rows: Tensor, room: int | None) -> tuple[list[Tensor], Tensor, Tensor]:
        """With room for a fixed count of objects, or if None for as many as there are."""
        scenes = self.members[rows]
        mask, width = self.mask[scenes], self.mask.shape[1]
        if not self.model.fair:
            slots = torch.arange(mask.numel(), device=DEVICE)
        elif room is None:
            slots = mask.flatten().nonzero()[:, 0]
        else:
            slots = mask.flatten().argsort(descending=True, stable=True)[:room]
        objects = scenes.flatten()[slots // width] * width + slots % width
        return [x.index_select(0, objects) for x in self.partitions], slots, mask

    def _answer(self, rows: Tensor, temperature: float) -> tuple[Tensor, Tensor]:
        """Logits [runs, rows, pictures] and penalties [runs], for rows [runs, rows]."""
        mean, deviation = self.usual
        room = math.ceil(
            rows.shape[1] * mean + _SPARE_DEVIATIONS * deviation * rows.shape[1] ** 0.5
        )
        if self.runs == 1:  # To count the objects, a GPU would have to wait for the host.
            inputs = self._inputs(rows[0], None if DEVICE == "cpu" else room)
            logits, penalty = self.model(*inputs, temperature)
            return logits[None], penalty[None]

        def one(weights: dict[str, Tensor], own: Tensor) -> tuple[Tensor, Tensor]:
            inputs = *self._inputs(own, room), temperature
            return torch.func.functional_call(self.model, weights, inputs)

        return torch.vmap(one, randomness="different")(self.stacked, rows)

    def steps(self, rows: np.ndarray, batch: int, warm_up: int) -> Iterator[Tensor]:
        """Trains for ever, at first with γ = 0, and yields each sum of the runs' losses."""
        training = torch.tensor(rows, device=DEVICE)
        for step in itertools.count():
            some = training[torch.randint(len(rows), (self.runs, batch), device=DEVICE)]
            logits, penalty = self._answer(some, math.exp(-5 * (step / _SCAN_STEPS % 1)))
            error = functional.cross_entropy(logits.flatten(0, 1), self.answers[some].flatten())
            loss = self.runs * error + _GAMMA * (step >= warm_up) * penalty.sum()
            self.optimiser.zero_grad()
            loss.backward()
            self.optimiser.step()
            yield loss.detach()

    def accuracy(self, rows: np.ndarray) -> np.ndarray:
        """Of each run."""
        with torch.no_grad():
            right = [
                self._answer(some.expand(self.runs, -1), 1.0)[0].argmax(-1) == self.answers[some]
                for some in torch.tensor(rows, device=DEVICE).split(512)
            ]
        return torch.cat(right, dim=1).float().mean(dim=1).numpy(force=True)

"""The paper's question model in PyTorch, as the yardstick for speed.

It has Table 4's networks, Bernoulli codes with learned priors, and fused Adam. The data stays on
the device, with no loader to wait for. The *plain* version is what one would write first. The
*fair* one has the savings that pij takes: it skips padding, encodes each category once, and trains
several runs at a time. On a GPU those share a `vmap`, and on a CPU each core has a process.

Both train as pij does: relaxed bits with nested dropout, sorted scores, a warm-up, and a cosine
decay. The fair one also validates a running average of its weights, and scores each picture once.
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
_SCANS = 4
_AVERAGE_DECAY = 0.98
_SPARE_DEVIATIONS = 2.0  # Of the objects in a batch, for which a `vmap` keeps room, as pij does.


class Recipe(NamedTuple):
    """How both sides train. `warm_up` is the share of the steps at γ = 0."""

    steps: int = 2400
    batch: int = 128
    learning_rate: float = 8e-3
    gamma: float = 0.08
    warm_up: float = 0.2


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
        places = [torch.arange(problem.encoders[name][1]) for name in problem.partitions]
        self.places = torch.cat(places).to(DEVICE)  # Of each bit in its code.
        self.for_objects = _mlp(bits, problem.for_objects, 1)
        self.for_pictures = _mlp(problem.mask.shape[1], problem.for_pictures, 1)

    def _encoded(self, encoder: nn.Sequential, x: Tensor) -> Tensor:
        if x.is_floating_point():
            return encoder(x)
        each = torch.eye(encoder[0].in_features, device=x.device)
        return encoder(each).index_select(0, x) if self.fair else encoder(each.index_select(0, x))

    def forward(
        self, partitions: list[Tensor], slots: Tensor, mask: Tensor, progress: float | None
    ) -> tuple[Tensor, Tensor]:
        """The logits, and the rate plus the prior's entropy.

        Args:
            partitions: Each [objects, ...].
            slots: Where each object lies in the flattened mask.
            mask: Shape [batch, pictures, slots].
            progress: The share of training that is done, or None for exact bits.
        """
        logits = torch.cat(list(map(self._encoded, self.encoders, partitions)), dim=-1)
        noisy = logits + torch.logit(torch.rand_like(logits), 1e-6)
        if progress is None:
            bits = (noisy > 0).float()
        else:
            goes_on = 1 - min(max(1 - 2 * progress, 0), 0.5)
            bits = torch.sigmoid(noisy / math.exp(-2.5 * (_SCANS * progress % 1)))
            if goes_on < 1:
                bits = bits * (torch.rand_like(logits[:, :1]) < goes_on**self.places)
        real = mask.flatten()[slots]
        scores = self.for_objects(bits)[:, 0] * real
        scores = torch.zeros_like(mask.flatten()).scatter(0, slots, scores).view_as(mask)
        order = scores.detach().masked_fill(mask == 0, -math.inf).argsort(descending=True)
        scores = scores.gather(-1, order)
        on, prior = torch.sigmoid(logits), 4 * self.prior - 1
        rate = on * (logits - prior) - functional.softplus(logits) + functional.softplus(prior)
        entropy = functional.softplus(prior) - torch.sigmoid(prior) * prior
        penalty = (rate.sum(-1) @ real / real.sum() + entropy.sum()) / 2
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
        weights = list(self.model.parameters() if runs == 1 else self.stacked.values())
        self.current = [weight.detach() for weight in weights]
        self.average = [weight.clone() for weight in self.current]
        self.optimiser = torch.optim.Adam(weights, betas=(0.9, 0.99), fused=True)

    def _inputs(self, scenes: Tensor, room: int | None) -> tuple[list[Tensor], Tensor, Tensor]:
        """With room for a fixed count of objects, or if None for as many as there are."""
        mask, width = self.mask[scenes], self.mask.shape[1]
        if not self.model.fair:
            slots = torch.arange(mask.numel(), device=DEVICE)
        elif room is None:
            slots = mask.flatten().nonzero()[:, 0]
        else:
            slots = mask.flatten().argsort(descending=True, stable=True)[:room]
        objects = scenes.flatten()[slots // width] * width + slots % width
        return [x.index_select(0, objects) for x in self.partitions], slots, mask

    def _answer(self, rows: Tensor, progress: float) -> tuple[Tensor, Tensor]:
        """Logits [runs, rows, pictures] and penalties [runs], for rows [runs, rows]."""
        mean, deviation = self.usual
        room = math.ceil(
            rows.shape[1] * mean + _SPARE_DEVIATIONS * deviation * rows.shape[1] ** 0.5
        )
        if self.runs == 1:  # To count the objects, a GPU would have to wait for the host.
            inputs = self._inputs(self.members[rows[0]], None if DEVICE == "cpu" else room)
            logits, penalty = self.model(*inputs, progress)
            return logits[None], penalty[None]

        def one(weights: dict[str, Tensor], own: Tensor) -> tuple[Tensor, Tensor]:
            inputs = *self._inputs(self.members[own], room), progress
            return torch.func.functional_call(self.model, weights, inputs)

        return torch.vmap(one, randomness="different")(self.stacked, rows)

    def steps(self, rows: np.ndarray, recipe: Recipe) -> Iterator[Tensor]:
        """Trains, and yields each sum of the runs' losses."""
        training = torch.tensor(rows, device=DEVICE)
        for step in range(recipe.steps):
            progress = step / recipe.steps
            some = training[torch.randint(len(rows), (self.runs, recipe.batch), device=DEVICE)]
            logits, penalty = self._answer(some, progress)
            error = functional.cross_entropy(logits.flatten(0, 1), self.answers[some].flatten())
            ramp = min(max(progress / recipe.warm_up - 1, 0), 1)
            loss = self.runs * error + ramp * recipe.gamma * penalty.sum()
            self.optimiser.zero_grad()
            loss.backward()
            decay = min((step + 1) / 20, 1) * (1 + math.cos(math.pi * progress)) / 2
            self.optimiser.param_groups[0]["lr"] = decay * recipe.learning_rate
            self.optimiser.step()
            if self.model.fair:
                share = max(1 - _AVERAGE_DECAY, 4 / (step + 4))
                torch._foreach_lerp_(self.average, self.current, share)
            yield loss.detach()

    @torch.no_grad()
    def accuracy(self, rows: np.ndarray, weights: list[Tensor]) -> float:
        """Of a lone run with those weights."""
        scenes, places = self.members[rows].unique(return_inverse=True)
        named = dict(zip(dict(self.model.named_parameters()), weights, strict=True))
        inputs = *self._inputs(scenes[:, None], None), None
        logits = torch.func.functional_call(self.model, named, inputs)[0][:, 0][places]
        return (logits.argmax(-1) == self.answers[rows]).float().mean().item()

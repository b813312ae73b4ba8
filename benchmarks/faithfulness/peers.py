"""Captum's infidelity and Quantus's faithfulness correlation. For both, higher is better here.

They get as many rows as pij tests, about as many changes of each, and its mean row as baseline.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

_CHANGES = 96
Output = Callable[[np.ndarray], np.ndarray]


def infidelity(output: Output, x: np.ndarray, attributions: np.ndarray, mean: np.ndarray) -> float:
    """With a quarter of the entries removed, and at the scale that suits the explanation best."""
    from captum.metrics import infidelity as captums

    torch.manual_seed(0)

    def remove(inputs: Any) -> tuple[Any, Any]:
        gone = torch.rand(inputs.shape) < 0.25
        return gone.to(inputs.dtype), torch.where(gone, torch.tensor(mean), inputs)

    errors = captums(
        lambda inputs: torch.tensor(output(inputs.numpy())),
        remove,
        torch.tensor(x),
        torch.tensor(attributions),
        n_perturb_samples=_CHANGES,
        normalize=True,
    )
    return -float(errors.nanmean())


def correlation(output: Output, x: np.ndarray, attributions: np.ndarray, mean: np.ndarray) -> float:
    """Its baseline is one number, so it gets the rows less their mean, and zero."""
    import quantus

    class Model(torch.nn.Module):
        def forward(self, inputs: Any) -> Any:
            rows = inputs.numpy().reshape(-1, *x.shape[1:]) + mean
            return torch.tensor(output(rows))[:, None]

    metric = quantus.FaithfulnessCorrelation(
        nr_runs=_CHANGES,
        subset_size=max(x[0].size // 4, 1),
        perturb_baseline=0.0,
        normalise=False,
        return_aggregate=False,
        disable_warnings=True,
    )
    np.random.seed(0)
    scores = metric(
        model=Model().eval(),
        x_batch=(x - mean)[:, None],
        y_batch=np.zeros(len(x), int),
        a_batch=attributions[:, None].copy(),
        channel_first=True,
        softmax=False,
        device="cpu",
        batch_size=len(x),
    )
    return float(np.nan_to_num(scores).mean())

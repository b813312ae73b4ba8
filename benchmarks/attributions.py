"""Times each attribution method beside Captum's, on the same networks, weights and rows."""

import argparse
import itertools
import json
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch
from captum import attr
from torch import nn

from benchmarks import measuring
from pij import infoexplain

_SECONDS = 1.0
_LEAST_CALLS = 3
_COPIES = 50  # Of each row, in Integrated Gradients and SmoothGrad.
_CAPTUM_BATCH = 1000  # With PyTorch 2.14, its time for each row grows in larger batches.


def _dense(widths: tuple[int, ...], activation: type[nn.Module]) -> list[nn.Module]:
    pairs = [(nn.Linear(*sizes), activation()) for sizes in itertools.pairwise(widths)]
    return list(itertools.chain(*pairs))[:-1]


def networks() -> dict[str, tuple[nn.Sequential, tuple[int, ...]]]:
    """Each with the shape of its input."""
    torch.manual_seed(0)
    convolutions = [nn.Conv2d(1, 16, 3), nn.ReLU(), nn.MaxPool2d(2)]
    convolutions += [nn.Conv2d(16, 32, 3), nn.ReLU(), nn.MaxPool2d(2)]
    return {
        "titanic": (nn.Sequential(*_dense((12, 12, 8, 2), nn.Sigmoid)), (1309, 12)),
        "table": (nn.Sequential(*_dense((20, 64, 64, 2), nn.ReLU)), (20_000, 20)),
        "images": (
            nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(800, 10)),
            (128, 1, 28, 28),
        ),
    }


def in_jax(network: nn.Sequential) -> Callable[[jax.Array], jax.Array]:
    """The same function, with the channels last inside it as is usual in JAX."""
    weights = [[p.detach().numpy() for p in layer.parameters()] for layer in network]

    def model(x: jax.Array) -> jax.Array:
        x = x.transpose(0, 2, 3, 1) if x.ndim == 4 else x
        for layer, arrays in zip(network, weights, strict=True):
            match layer:
                case nn.Linear():
                    x = x @ arrays[0].T + arrays[1]
                case nn.Conv2d():
                    kernel, axes = arrays[0].transpose(2, 3, 1, 0), ("NHWC", "HWIO", "NHWC")
                    x = jax.lax.conv_general_dilated(x, kernel, (1, 1), "VALID", None, None, axes)
                    x += arrays[1]
                case nn.MaxPool2d():
                    window = (1, 2, 2, 1)
                    x = jax.lax.reduce_window(x, -np.inf, jax.lax.max, window, window, "VALID")
                case nn.Flatten():
                    x = x.transpose(0, 3, 1, 2).reshape(len(x), -1)
                case _:
                    x = jax.nn.relu(x) if isinstance(layer, nn.ReLU) else jax.nn.sigmoid(x)
        return x

    return model


def in_captum(network: nn.Sequential, x: np.ndarray, method: str) -> np.ndarray:
    rows = _CAPTUM_BATCH // (_COPIES if method in ("integrated_gradients", "smoothgrad") else 1)
    batches = np.split(x, range(rows, len(x), rows))
    return np.concatenate([_captum_batch(network, batch, method) for batch in batches])


def _captum_batch(network: nn.Sequential, x: np.ndarray, method: str) -> np.ndarray:
    inputs = torch.from_numpy(x).requires_grad_()
    if method == "smoothgrad":
        tunnel = attr.NoiseTunnel(attr.Saliency(network))
        found = tunnel.attribute(inputs, nt_samples=_COPIES, stdevs=0.1, target=1, abs=False)
    else:
        explainer = {
            "saliency": attr.Saliency,
            "integrated_gradients": attr.IntegratedGradients,
            "deeplift": attr.DeepLift,
            "guided_backprop": attr.GuidedBackprop,
            "input_x_gradient": attr.InputXGradient,
        }[method]
        found = explainer(network).attribute(inputs, target=1)
    return found.detach().numpy()


def timed(call: Callable[[], np.ndarray]) -> tuple[np.ndarray, float, float]:
    """The result, the seconds of the first call, and the median of the later ones."""
    seconds: list[float] = []
    while len(seconds) <= _LEAST_CALLS or sum(seconds[1:]) < _SECONDS:
        began = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - began)
    return result, seconds[0], float(np.median(seconds[1:]))


def measure(name: str, network: nn.Sequential, x: np.ndarray, method: str) -> dict[str, Any]:
    plain = in_jax(network)
    jitted = jax.jit(plain)
    theirs, _, captum = timed(lambda: in_captum(network, x, method))
    ours, first, steady = timed(lambda: infoexplain.attribute(jitted, x, method, noise=0.1))
    retraced = timed(lambda: infoexplain.attribute(plain, x, method, noise=0.1))[2]
    result: dict[str, Any] = {
        "network": name,
        "method": method,
        "captum_seconds": captum,
        "seconds": steady,
        "unjitted_seconds": retraced,
        "compile_seconds": first - steady,
        "difference": float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)),
    }
    print(
        f"| {name} | {method} | {1e3 * captum:.2f} | {1e3 * steady:.2f} | {captum / steady:.1f} | "
        f"{1e3 * retraced:.2f} | {first - steady:.2f} | {result['difference']:.0e} |",
        flush=True,
    )
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="folder for result.json")
    out = parser.parse_args().out
    out.mkdir(parents=True, exist_ok=True)
    warnings.filterwarnings("ignore", module="captum")  # It announces each hook that it sets.
    print(
        "| network | method | Captum, ms | pij, ms | times as fast | without `jax.jit`, ms | "
        "compiling, s | relative difference |\n" + "| --- " * 8 + "|"
    )
    results = []
    for name, (network, shape) in networks().items():
        x = np.random.default_rng(0).standard_normal(shape, np.float32)
        results += [measure(name, network, x, method) for method in infoexplain.METHODS]
    report = {"machine": measuring.machine() | {"torch": torch.__version__}, "results": results}
    (out / "result.json").write_text(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()

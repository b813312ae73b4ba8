"""What a timing was taken on."""

import os
import platform
from typing import Any

import jax


def describe() -> dict[str, Any]:
    return {
        "platform": platform.platform(),
        "cores": os.cpu_count(),
        "device": jax.devices()[0].device_kind,
        "jax": jax.__version__,
    }

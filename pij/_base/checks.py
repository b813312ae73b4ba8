"""Checks of the options that several steps share."""

import math
import numbers


def check_steps(steps: object) -> None:
    if steps is not None and not (isinstance(steps, numbers.Integral) and 0 < int(steps) < 2**31):
        raise ValueError(f"steps must be a whole number above 0, not {steps!r}.")


def check_batch(batch: object) -> None:
    if batch is not None:
        check_whole("batch", batch, 1, 2**16)


def check_whole(name: str, value: object, least: int, most: int) -> None:
    if not (isinstance(value, numbers.Integral) and least <= int(value) <= most):
        raise ValueError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")


def check_weight(name: str, value: object) -> None:
    if value is not None and not (isinstance(value, numbers.Real) and 0 <= float(value) < math.inf):
        raise ValueError(f"{name} must be a finite number, 0 or more, not {value!r}.")


def check_learning_rate(rate: object) -> None:
    if rate is not None and not (isinstance(rate, numbers.Real) and 0 < float(rate) < math.inf):
        raise ValueError(f"learning_rate must be a finite number above 0, not {rate!r}.")

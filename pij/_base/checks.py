"""Checks of the options that several steps share."""

import math
import numbers


def check_steps(steps: object) -> None:
    if steps is not None and not (isinstance(steps, numbers.Integral) and 0 < int(steps) < 2**31):
        raise ValueError(f"steps must be a whole number above 0, not {steps!r}.")


def check_batch(batch: object) -> None:
    check_count("batch", batch, 2**16)


def check_count(name: str, count: object, most: int) -> None:
    if count is not None and not (isinstance(count, numbers.Integral) and 0 < int(count) <= most):
        raise ValueError(f"{name} must be a whole number from 1 to {most:,}, not {count!r}.")


def check_weight(name: str, value: object) -> None:
    if value is not None and not (isinstance(value, numbers.Real) and 0 <= float(value) < math.inf):
        raise ValueError(f"{name} must be a finite number, 0 or more, not {value!r}.")


def check_learning_rate(rate: object) -> None:
    if rate is not None and not (isinstance(rate, numbers.Real) and 0 < float(rate) < math.inf):
        raise ValueError(f"learning_rate must be a finite number above 0, not {rate!r}.")

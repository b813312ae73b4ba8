"""A figure with its confidence interval."""

import math
from typing import NamedTuple


class Estimate(NamedTuple):
    """A figure and its 95% interval. All three are NaN where the data cannot tell.

    Attributes:
        value: The point estimate.
        low, high: On fresh samples, such an interval holds the truth 19 times in 20 or more.
    """

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        if math.isnan(self.value):
            return "unknown"
        return f"{self.value:z.3f} [{self.low:z.3f}, {self.high:z.3f}]"


UNKNOWN = Estimate(math.nan, math.nan, math.nan)

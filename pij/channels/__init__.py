"""Noisy channels, the bottlenecks of the method (He and Toyoizumi 2023, Sec. 8.3).

Each module holds pure functions for sampling, for the rate that training penalises, and for the
information carried. A small frozen dataclass binds them to a size, behind one interface.
"""

from pij.channels.bernoulli import Bernoulli
from pij.channels.categorical import Categorical
from pij.channels.gaussian import Gaussian

Channel = Bernoulli | Categorical | Gaussian

__all__ = ["Bernoulli", "Categorical", "Channel", "Gaussian"]


def check_channel(channel: object) -> None:
    if channel is not None and not isinstance(channel, Channel):
        raise ValueError(
            f"channel must be a Categorical, Bernoulli or Gaussian from pij.channels, "
            f"not {channel!r}."
        )

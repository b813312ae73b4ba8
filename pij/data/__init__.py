"""Data sets."""

from pij.data.digits import digits
from pij.data.mnist import Mnist, mnist, mnist_from_tfds

__all__ = ["Mnist", "digits", "mnist", "mnist_from_tfds"]

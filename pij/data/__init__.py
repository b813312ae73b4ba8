"""Data sets."""

from pij.data.full_mnist import Mnist, mnist, mnist_from_tfds
from pij.data.small_mnist import digits

__all__ = ["Mnist", "digits", "mnist", "mnist_from_tfds"]

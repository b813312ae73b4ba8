"""Data sets."""

from pij.data._mnist import Mnist, digits, mnist, mnist_from_tfds

__all__ = ["Mnist", "digits", "mnist", "mnist_from_tfds"]

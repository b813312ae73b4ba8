"""CLEVR (Johnson et al., 2017): its scenes, their masks, a renderer and a segmenter."""

from pij.clevr.cropping import Crops, crops
from pij.clevr.questions import Question, properties
from pij.clevr.renderer import masks, render
from pij.clevr.segmenter import Matches, match, segment
from pij.clevr.segmenter_training import train_segmenter
from pij.clevr.sources import Source, from_tfds, load, rendered, sample_scene

__all__ = [
    "Crops",
    "Matches",
    "Question",
    "Source",
    "crops",
    "from_tfds",
    "load",
    "masks",
    "match",
    "properties",
    "render",
    "rendered",
    "sample_scene",
    "segment",
    "train_segmenter",
]

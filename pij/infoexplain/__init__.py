"""InfoExplain: rank explainers by how well a readable decoder recovers a model's decisions."""

from pij.infoexplain import learners as _learners
from pij.infoexplain.attribution import METHODS, attribute
from pij.infoexplain.comparison import compare
from pij.infoexplain.counterfactuals import Counterfactuals
from pij.infoexplain.decoder import Decoder, fit_decoder
from pij.infoexplain.explainers import rank
from pij.infoexplain.guarantee import Guarantee
from pij.infoexplain.ranking import Ranking
from pij.infoexplain.scores import Score

DECODERS = tuple(_learners.BY_NAME)

__all__ = [
    "DECODERS",
    "METHODS",
    "Counterfactuals",
    "Decoder",
    "Guarantee",
    "Ranking",
    "Score",
    "attribute",
    "compare",
    "fit_decoder",
    "rank",
]

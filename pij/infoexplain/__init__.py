"""InfoExplain (Ganguly and Gupta 2022): rank explainers by how well they decode to decisions."""

from pij.infoexplain._attribution.attribute import METHODS, attribute
from pij.infoexplain._decoding import learners as _learners
from pij.infoexplain._decoding.counterfactuals import Counterfactuals
from pij.infoexplain._decoding.decoder import Decoder, fit_decoder
from pij.infoexplain._decoding.guarantee import Guarantee
from pij.infoexplain._ranking.compare import compare
from pij.infoexplain._ranking.rank import rank
from pij.infoexplain._ranking.ranking import Ranking
from pij.infoexplain._ranking.scores import Score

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

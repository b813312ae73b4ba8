"""The tags of saved effects. The fields that format 1 lacks have defaults."""

from pij._base.types import Stored
from pij._interventions import effects, signed, sites
from pij._interventions.coding import Coding
from pij._interventions.concepts import Concept, Design
from pij._interventions.counterfactuals import Counterfactuals
from pij._interventions.matching import QuantileMap
from pij._interventions.predictor import Predictor, Route
from pij._interventions.probes import Imputer, Linear
from pij._interventions.swaps import ColourTransfer, MeanShift, TokenMatch, TokenShift
from pij._models.options import Options
from pij._models.outputs import Head
from pij._models.passes import Form

TAGS = {
    "Effects": Stored(
        effects.Effects,
        "flips nats verdicts evidence methods assumptions checks layers examples classes rows "
        "columns warnings predictor=_predictor outputs directions worst proxies tables=_tables "
        "subgroups=_subgroups unsure=_unsure digests=_digests sites circuits",
    ),
    "LayerEffects": Stored(effects.LayerEffects, "flips nats held checks positions subspaces"),
    "Site": Stored(sites.Site, "layer kind block head position share exact"),
    "Circuit": Stored(sites.Circuit, "sites share"),
    "Subspace": Stored(sites.Subspace, "basis share control agreement found other_words"),
    "Check": Stored(effects.Check, "swap witness changed kept gap random whole failure dependence"),
    "Patch": Stored(effects.Patch, "position token flips nats"),
    "Changed": Stored(
        effects.Changed,
        "row values decisions probabilities nats text edited picture=_picture size=_size",
    ),
    "Predictor": Stored(
        Predictor,
        "options concepts routes source design filler=imputer form transport=quantiles head",
    ),
    "Options": Stored(Options, "outputs next_tokens batch threshold image"),
    "Concept": Stored(Concept, "name labels knots spellings dates"),
    "Route": Stored(Route, "evidence told=identified examples swap layers coding"),
    "Coding": Stored(Coding, "values labels cells is_plain"),
    "Head": Stored(Head, "kind names form decides scored cuts negligible"),
    "Counterfactuals": Stored(
        Counterfactuals,
        "head values rows groups own edited distances moves ends slack reach supported by_row",
    ),
    "Direction": Stored(signed.Direction, "values label difference score places=_places"),
    "Worst": Stored(signed.Worst, "rule rows flips others"),
    "Gap": Stored(signed.Gap, "values label total direct through"),
    "Design": Stored(Design, "centres interactions"),
    "Filler": Stored(Imputer, "layer priors readers=probes"),
    "Linear": Stored(Linear, "weights bias"),
    "Form": Stored(Form, "shape tokens blocks"),
    "Transport": Stored(QuantileMap, "coefficients grids quantiles variances"),
    "Shift": Stored(MeanShift, "form means grids"),
    "Focus": Stored(TokenShift, "means"),
    "Match": Stored(TokenMatch, "focus tokens starts labels scales"),
    "Tint": Stored(ColourTransfer, "first centres maps"),
}

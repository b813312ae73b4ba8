"""The tags that a saved file may hold, and the class and fields that each stands for.

Tags and stored field names are the format. A class or an attribute may be renamed freely, if its
entry here follows. Any other change needs a new format number and a migration.
"""

from pij._base.doubt import Doubt
from pij._base.estimate import Estimate
from pij._base.types import Stored
from pij._inputs.fields import Field, Gapped, Stacked
from pij._inputs.holdout import Past
from pij._inputs.layout import Layout
from pij._inputs.scaling import Scaling
from pij._inputs.targets import Target
from pij._inputs.view import View
from pij._partitions import bottleneck
from pij._partitions.autoencoder import Frame
from pij._partitions.bottleneck import Bottleneck, BottleneckParams
from pij._partitions.knowledge import Given, Knowledge
from pij._partitions.learned import Learned
from pij._partitions.probes import Dependence
from pij._partitions.rest import ConceptEncoder, Promoted, Recipe, Rest
from pij._readings.reading import Reading
from pij._readings.reliance import Contrast, Pairing, Reliance
from pij._readings.solution import Curve, TaskRecord
from pij._reliance.gains import Gain
from pij._stats.uncertainty import Mean
from pij._storage.schema import Tags
from pij.channels import Bernoulli, Categorical, Gaussian
from pij.heads import ChoiceHead, SetHead
from pij.networks import MLP

_RECIPE = "gamma steps channel network decoder learning_rate adversary conditional"

KNOWLEDGE = {
    "Knowledge": Stored(Knowledge, "seeds _partitions _fields _history"),
    "Past": Stored(Past, "fields ids roles groups", when=lambda past: not past.aside),
    "PastWithColumns": Stored(Past, "fields ids roles groups aside"),
    "Field": Stored(Field, "name shape categories doubt pixels"),
    "Gapped": Stored(Gapped, "name shape categories doubt pixels fill"),
    "Stacked": Stored(Stacked, "name shape categories doubt pixels parts"),
    "Scaling": Stored(Scaling, "mean scale"),
    "View": Stored(View, "fields scalings"),
    "Given": Stored(Given, "space"),
    "Learned": Stored(Learned, "space network gamma seed view params scaling score"),
    "Rest": Stored(Rest, "recipe channel seed gamma view context frame params"),
    "Recipe": Stored(Recipe, _RECIPE, when=lambda recipe: recipe.hidden is None),
    "SizedRecipe": Stored(Recipe, f"{_RECIPE} hidden"),
    "Frame": Stored(Frame, "trend basis unit variance gamma low high recovery"),
    "Promoted": Stored(Promoted, "name source concept"),
    "Concept": Stored(
        ConceptEncoder, "port=bottleneck stream seed weights=params merged open labels"
    ),
    "Port": Stored(Bottleneck, "categories shape network channel", bottleneck.build),
    "Bottleneck": Stored(BottleneckParams, "encoder kernel bias prior table"),
    "Bernoulli": Stored(Bernoulli, "width entropy_weight scans"),
    "Categorical": Stored(Categorical, "width"),
    "Gaussian": Stored(Gaussian, "width"),
    "MLP": Stored(MLP, "hidden outputs dropout"),
}

_DOUBT = {"Doubt": Stored(Doubt, "code message remedies=_remedies")}

ESTIMATES = _DOUBT | {"Interval": Stored(Estimate, "value low high")}

CONTRAST = {**ESTIMATES, "Contrast": Stored(Contrast, "differences warnings")}

# Each solver adds the tags of its own predictor.
READING = {
    **KNOWLEDGE,
    **ESTIMATES,
    "Reading": Stored(
        Reading,
        "nats score metric ceiling chance missing warnings seeds gamma curve rows test_size "
        "log_loss balanced_accuracy target_entropy named_score retention raw_score bounds "
        "nats_interval score_interval leak overlap kinds auxiliary codes questions known "
        "record=_record predictor=_predictor columns notes used_rows distinctions reliance "
        "pairing=_pairing target has_schema=_has_schema",
    ),
    "Reliance": Stored(Reliance, "alone unique share verdict p_value rows lower_bound"),
    "Pairing": Stored(Pairing, "rows gains groups digests", when=lambda one: one.left is None),
    "FittedPairing": Stored(Pairing, "rows gains groups digests left classes"),
    "Gain": Stored(Gain, "value influence below above"),
    "Curve": Stored(Curve, "gamma nats score loss"),
    "Record": Stored(
        TaskRecord, "layout target guess typical mistakes history views dependence rest"
    ),
    "Layout": Stored(Layout, "examples mask questions"),
    "Target": Stored(Target, "field values scaling", when=lambda target: target.given is None),
    "TargetAsGiven": Stored(Target, "field values scaling given"),
    "Dependence": Stored(Dependence, "overlap leak settled"),
    "Estimate": Stored(Mean, "mean error groups"),
    "SetHead": Stored(SetHead, "outputs hidden"),
    "ChoiceHead": Stored(ChoiceHead, "hidden"),
}


def ranking() -> Tags:
    from pij.infoexplain import Ranking, Score  # Late, as scikit-learn would slow `import pij`.

    return ESTIMATES | {
        "Ranking": Stored(
            Ranking,
            "seeds rows chance entropy ability consistency controls order ties scores warnings "
            "recommended recommended_ties faithfulness faithfulness_by faithfulness_controls "
            "read_as",
        ),
        "Score": Stored(Score, "test training chance nats interval"),
    }

"""The choices that move a published number, each with its reason.

None is a law of nature. Most trade a reading that is too high against one that is too low, and
`benchmarks/known_answers.py` is the check to run after changing one. The length and the learning
rate of each stage of training are beside that stage, and a warning's threshold is beside its check.
"""

import numpy as np

# Rows.

# The share of rows that is kept for the test, and again of the rest for validation. Of 5,000 rows
# it tests on 750, which gives an accuracy to within 2 points and leaves most rows to train on.
HELD_OUT_SHARE = 0.15
# With so many, a validation loss is precise enough, and further rows are worth more in training.
ENOUGH_VALIDATION_ROWS = 5000
# No row costs more than 16 nats, so that one mislabelled row cannot decide anything.
LEAST_PROBABILITY = 1e-7
# A mean counts as above zero at this many standard errors. A reading makes tens of such tests, and
# at two standard errors most readings would pass one of them by chance.
STANDARD_ERRORS = 3.0

# Splitting off "else".

# The default γ lets about so many nats into "else". More keep more of x, and leave the networks
# more to make independent of the named codes.
SPLIT_NATS = 11.0
# And at most so many for each column, which already keeps 99% of a Gaussian column's variance.
SPLIT_NATS_A_COLUMN = 2.5
# The extra price of a leaked nat, in units of γ. Much more makes the game between the encoder and
# its critic unstable.
ADVERSARY_WEIGHT = 6.0
# The principal components of x that "else" is made from. They bound the size of its networks, and
# what lies beyond them is lost, which the warning `split_lost` looks for.
SPLIT_COMPONENTS = 64

# The sweep over γ.

# Each is multiplied by what there is to gain, so that a rare class is swept like a common one.
# Classes give a curve of a few plateaus. Numbers give a smooth one, which needs more points.
GAMMAS_FOR_CLASSES = np.geomspace(0.002, 0.5, 8)
GAMMAS_FOR_NUMBERS = np.geomspace(0.004, 0.5, 14)
# That gain is taken to be at least this share of the target's own loss, so that no γ is zero.
LEAST_GAIN = 0.02
# A symbol with so many validation labels is judged half by them and half by the head's prediction.
# The share of a class among 50 labels has a standard error of up to 7 points.
LABELS_TO_TRUST = 50
# Sharpening gives up at most this share of what a code is worth in log-loss, so that a real change
# of odds survives it, and each merge at most the second share of the accuracy that the code adds.
SHARPEN_LOSS = 0.25
SHARPEN_ACCURACY = 0.01

# Choosing a point of the sweep.

# The share of the gain that a cheaper code may give up. With none, the noise of training is read as
# information. Numbers need more, since each further symbol always gains them a little.
TOLERANCE_FOR_CLASSES = 0.01
TOLERANCE_FOR_NUMBERS = 0.04
# Merging consults the validation labels, so each nat that it keeps lowers the validation loss a
# little by chance. Choosing charges each nat OVERFIT_NATS / (validation rows + OVERFIT_ROWS). Such
# a bias falls as 1 / rows, and the second term keeps the charge on a small table under 0.012, where
# it would otherwise erase real distinctions. The two sizes are empirical, and not derived.
OVERFIT_NATS = 6.0
OVERFIT_ROWS = 500
# A fit beats chance if the validation rows are e⁶, or 400 times, as likely under it. By Markov's
# inequality, a fit that knows nothing gets there less than once in 400.
EVIDENCE_NATS = 6.0

"""How much a target relies on each concept: I(y; concept | the others), its interval and its test.

The estimate is a difference of two conditional entropies, without the concept and with it. That is
leave-one-covariate-out importance (Lei et al. 2018; Williamson et al. 2023) under the log-loss.
Read the modules in this order:

    entropy       H(y | some columns), from counts or from a fit's residuals
    learners      cross-fitted boosted trees and a `network`, and their stack
    neighbours    a check of those fits that assumes no shape
    study         which of these a set of columns gets, and the bound on the fit's own error
    gains         differences of entropies, their intervals, and Shapley values
    overlap       each concept given the others
    significance  tests of conditional independence
    vectors       a wide vector as a few columns
    independence  which of those tests a concept gets
    ties          a check of those tests in rows that are equal in some columns
    assess        each concept's figures and p-value
    verdicts      used, unused or cannot tell

Groups of rows are assumed to be independent draws. Counting assumes nothing else. With numbers no
test has power without more (Shah and Peters 2020): a p-value assumes that the two kinds of learner
do not share their errors, and an upper bound that what neither they nor the neighbours find is
noise.

References:
    Chernozhukov et al. (2018). Double/debiased machine learning for treatment and structural
        parameters. The Econometrics Journal 21.
    Holm (1979). A simple sequentially rejective multiple test procedure. Scandinavian Journal of
        Statistics 6.
    Lei, G'Sell, Rinaldo, Tibshirani and Wasserman (2018). Distribution-free predictive inference
        for regression. Journal of the American Statistical Association 113.
    Mak, Morton and Wood (1999). Monte Carlo bounding techniques for determining solution quality
        in stochastic programs. Operations Research Letters 24.
    Shah and Peters (2020). The hardness of conditional independence testing and the generalised
        covariance measure. The Annals of Statistics 48.
    Williamson, Gilbert, Simon and Carone (2023). A general framework for inference on
        algorithm-agnostic variable importance. Journal of the American Statistical Association 118.
"""

"""Table 1 of Ganguly and Gupta: explainers of a network that predicts who survived."""

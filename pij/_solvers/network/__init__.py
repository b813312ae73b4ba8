"""The paper's solver: a network with a bottleneck on each partition."""

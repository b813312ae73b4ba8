"""Finding heads and subspaces, beside patching each, nnsight and pyvene."""

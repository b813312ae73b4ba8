"""How well an explanation foresees what the model does when parts of its input are replaced."""

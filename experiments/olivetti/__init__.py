"""The face experiment of Ganguly and Gupta: clustered regions as the explanation."""

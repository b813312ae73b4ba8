"""Taking a concept out of a user's model, and testing that it is gone."""

"""What a user's own model does when one concept changes and the rest is held."""

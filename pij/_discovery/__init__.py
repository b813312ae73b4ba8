"""Finding what is in "else", and putting a code or a concept into words."""

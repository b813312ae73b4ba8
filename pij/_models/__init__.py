"""Users' own models: feeding them batches, and reading or replacing what a layer gives."""

"""The public verbs. Each checks its arguments and composes the layers below."""

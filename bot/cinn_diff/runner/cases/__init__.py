"""Checks the cases of an `ops`, `generated` or `calls` model."""

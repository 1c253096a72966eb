"""Builds rows from their evidence. Nothing else decides whether a row passes."""

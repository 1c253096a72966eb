"""Follows a model while it trains: keeps its losses, records some steps, and runs it under a compiler."""

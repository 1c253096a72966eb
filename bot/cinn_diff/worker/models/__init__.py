"""Models that need no download. `builtin.build_builtin` is the way in."""

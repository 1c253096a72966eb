"""Models that need no download. The entry point is `builtin.build_builtin`."""

"""The files that people and other programs hand us: the config and results.json."""

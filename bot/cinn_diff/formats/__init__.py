"""The files that people and other programs give to cinn-diff: the config and results.json."""

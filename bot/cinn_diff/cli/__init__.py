"""The cinn-diff command."""

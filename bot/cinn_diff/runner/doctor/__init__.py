"""Checks that this machine can judge, for `cinn-diff doctor`."""

"""Checks that this machine is fit to measure, for `cinn-diff doctor`."""

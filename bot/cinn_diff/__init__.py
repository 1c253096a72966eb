"""Checks that a Paddle compiler still computes the same numbers, and finds the op that does not."""

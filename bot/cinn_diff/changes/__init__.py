"""Finds the ops that a change to Paddle's source touches. It needs no Paddle."""

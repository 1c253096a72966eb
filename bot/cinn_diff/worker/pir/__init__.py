"""Traces, reads, describes and clones Paddle's PIR programs."""

"""Gathers the evidence on one model: capture, judgement, search and timing."""

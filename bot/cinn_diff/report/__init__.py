"""Turns results into Markdown and JUnit XML."""

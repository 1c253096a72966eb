"""Turns results into Markdown, HTML, JUnit XML and terminal output."""

"""The calls to GitHub's REST API, and the plain values that they give."""

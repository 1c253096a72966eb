"""The output folder, and the tests, reproducers and dumps that are written to it."""

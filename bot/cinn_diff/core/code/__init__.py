"""A fault as plain Paddle calls and their data."""

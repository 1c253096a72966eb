"""The only code that imports Paddle. It runs in child processes that have only Paddle and NumPy."""

"""The data that the runner and its workers exchange: messages, tensor files and captures.

It needs only NumPy.
"""

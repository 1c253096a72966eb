"""What the runner and its workers hand each other: messages, tensor files and captures. Needs only NumPy."""

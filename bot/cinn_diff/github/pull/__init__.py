"""One pull request: reading it, deciding its status, comment and label, and writing them."""

"""What a commit is judged by, and what a finished run proves about it."""

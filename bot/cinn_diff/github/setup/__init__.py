"""Writing a repository's workflows, and checking its set-up."""

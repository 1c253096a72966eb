"""The stages that a task goes through, from its capture to its rows."""

"""From the config to the tasks of this run."""

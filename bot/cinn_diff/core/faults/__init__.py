"""When two faults are the same, and which are known failures."""

"""From a failing graph to its faults, with the guilty pass and the wrong side of each."""

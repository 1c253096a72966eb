"""Pure logic: results, comparison, verdicts and fault search. It needs only NumPy."""

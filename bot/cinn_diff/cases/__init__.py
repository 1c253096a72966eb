"""Small test programs that cinn-diff makes or reads itself: the op sweep, generated graphs and API calls."""

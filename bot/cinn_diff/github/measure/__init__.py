"""What a measure run does before it measures: the plan, and getting the Paddle under test."""

"""The steps of a measure run before it measures: making the plan, and getting the Paddle under test."""

"""The tracking issue of the nightly run."""

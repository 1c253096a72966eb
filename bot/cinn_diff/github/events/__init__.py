"""The Actions job that we run in, and finding what its event or schedule asks to update."""

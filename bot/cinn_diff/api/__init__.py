"""The Python API, which `import cinn_diff` offers."""

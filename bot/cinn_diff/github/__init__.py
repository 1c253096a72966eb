"""The only code that imports PyGithub. Its policy is pure."""

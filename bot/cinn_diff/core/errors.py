"""The error that users are meant to read."""


class CannotJudge(Exception):
    """Bad input or a broken set-up. The message names the fix; the command prints it and exits with 2."""

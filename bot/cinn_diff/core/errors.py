"""The errors that users are meant to read."""


class CannotJudge(Exception):
    """Bad input or a broken set-up. The message names the fix; the command prints it and exits with 2."""


class NoReference(Exception):
    """Plain kernels failed in a check that needs their result, so the candidate cannot be judged."""


class Unavailable(Exception):
    """This Paddle, or this machine, cannot run a pipeline. The message says what to install."""

"""The errors that users are meant to read."""


class CannotJudge(Exception):
    """Bad input or a broken set-up. The message names the fix; the command prints it and exits with 2."""


class Unavailable(Exception):
    """This Paddle, or this machine, cannot run a pipeline. The message says what to install."""

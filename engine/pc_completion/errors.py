"""The exception that the command line reports as one line."""


class CompletionError(Exception):
    """Invalid input or a missing requirement. The message names the cause."""

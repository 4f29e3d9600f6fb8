"""The two kinds of failure that reach a user as a message, without a traceback."""


class InputError(ValueError):
    """A mistake that the user can mend. The message names the thing, the need and the way out."""


class WorkError(RuntimeError):
    """Work that was asked for correctly and failed, such as a training job whose loss became NaN."""

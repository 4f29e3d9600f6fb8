"""The kinds of failure that reach a user as a message, without a traceback."""

import errno


class InputError(ValueError):
    """A mistake that the user can mend. The message names the thing, the need and the way out."""


class WorkError(RuntimeError):
    """Work that was asked for correctly and failed."""


class DivergedError(WorkError):
    """Weights or features became NaN or infinite."""


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def describe_failure(error: BaseException) -> str:
    text = str(error).strip()
    return text if isinstance(error, InputError | WorkError) else f"{type(error).__name__}: {text:.500}"

import inspect
import warnings

from qcc._results import Report


class QccError(Exception):
    """A run failed. Its output path is unchanged."""

    report: Report | None = None  # None unless the executable reported the error


class InputError(QccError):
    """A model, a sample or a rule is invalid, or memory or disk space ran out."""


class UsageError(QccError, ValueError):
    """An option is unknown, has an invalid value, or is not supported."""


class LimitError(QccError):
    """The result violates `min_sqnr`, `max_drop`, `max_size` or a limit of the target."""


class CrashError(QccError):
    """The executable was killed, for example by the kernel's out-of-memory killer."""


class QccWarning(UserWarning):
    """The run succeeded, but the result may differ from what the options request."""


# By exit status.
ERRORS = {1: InputError, 2: UsageError, 3: LimitError}


def warn_caller(message: str) -> None:
    """Issues a QccWarning at the innermost frame outside this package."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "qcc":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, QccWarning, stacklevel=level)

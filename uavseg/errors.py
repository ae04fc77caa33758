"""Exceptions that are reported as a short message instead of a traceback."""

import errno
import re
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

INTERRUPTED_EXIT_CODE = 130

_MAX_MESSAGE_LENGTH = 300
_NEXT_STEP_BY_ERRNO = {
    **dict.fromkeys(
        (errno.ENOSPC, errno.EDQUOT, errno.EFBIG), "Free some space, and run the same command again."
    ),
    **dict.fromkeys((errno.EACCES, errno.EPERM), "Check its permissions, or choose another directory."),
    errno.EROFS: "Choose a writable directory.",
}
# PyTorch, OpenCV and ONNX Runtime report a failed allocation with these phrases, not with MemoryError.
_OUT_OF_MEMORY_PATTERN = re.compile(
    r"out of memory|not enough memory|(can't|failed to) allocate", re.IGNORECASE
)


class UserError(Exception):
    """An error shown without a traceback. Its message names the file or key, the cause and the next step."""


class JobsFailedError(UserError):
    """Some jobs of a sweep failed. The others have finished."""


class DivergenceError(UserError):
    """A loss or a weight is not finite. Every rank raises this at the same step."""


class RunInterruptedError(Exception):
    """Training received a stop request, and has saved the state that it needs to resume."""


def make_missing_extra_error(extra: str, purpose: str) -> UserError:
    """Create the error that gives the install command of an optional dependency group.

    Args:
        extra: The name of the extra in pyproject.toml.
        purpose: The feature that requires it, as the subject of a sentence.
    """
    return UserError(f'{purpose} needs an extra. In your copy of uavseg, run: pip install ".[{extra}]"')


@contextmanager
def require_extra(extra: str, purpose: str) -> Iterator[None]:
    """Convert a ``ModuleNotFoundError`` in the block to a ``UserError`` with the install command.

    Args:
        extra: The name of the extra in pyproject.toml.
        purpose: The feature that requires it, as the subject of a sentence.
    """
    try:
        yield
    except ModuleNotFoundError as error:
        raise make_missing_extra_error(extra, purpose) from error


def sanitize_message(text: str) -> str:
    """Redact URL credentials and escape control characters, so that ``text`` is safe to print."""
    text = re.sub(r"(?i)\b([a-z][a-z0-9+.-]+:/+)\S*@", r"\1…@", text)
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def truncate_message(error: BaseException) -> str:
    """Return an exception's message as one line of limited length, for quoting in another message."""
    return " ".join(str(error).split())[:_MAX_MESSAGE_LENGTH]


@contextmanager
def wrap_config_errors(component: str, keys: str) -> Iterator[None]:
    """Convert any exception of a constructor with user-supplied arguments to a ``UserError``.

    Exceptions that :func:`format_user_error` already recognizes propagate unchanged.

    Args:
        component: What the block constructs, such as "student".
        keys: The config keys that the message tells the user to check.
    """
    try:
        yield
    except Exception as error:
        if format_user_error(error) is not None:
            raise
        error_location = traceback.extract_tb(error.__traceback__)[-1]
        raise UserError(
            f"The {component} cannot be built from these settings. Check {keys}.\n"
            f"  {type(error).__name__}: {truncate_message(error)}\n"
            f"  at {error_location.filename}:{error_location.lineno}"
        ) from error


def format_user_error(error: Exception) -> str | None:
    """Return the message for an error caused by the input or the environment, or None for a bug."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, ModuleNotFoundError):  # The minimal install for edge devices omits most libraries.
        return f"this needs {error.name}, which is missing. In your copy of uavseg, run: pip install ."
    if isinstance(error, OSError) and (error.filename or error.errno in _NEXT_STEP_BY_ERRNO):
        next_step = _NEXT_STEP_BY_ERRNO.get(error.errno or 0, "Check the path.")
        return f"{error.filename or 'A file'}: {error.strerror}. {next_step}"
    if isinstance(error, MemoryError) or _OUT_OF_MEMORY_PATTERN.search(str(error)):
        return (
            f"There is not enough memory ({truncate_message(error) or 'allocation failed'}). "
            "To train, lower budget.batch, budget.crop or evaluation.tile; to predict, lower --tile."
        )
    return None


@contextmanager
def handle_cli_errors() -> Iterator[None]:
    """Exit with a message on an interruption or a user error. Only bugs propagate with a traceback.

    This also makes SIGTERM raise ``KeyboardInterrupt``, for the rest of the process.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except (RunInterruptedError, KeyboardInterrupt) as error:
        print(str(error) or "Stopped.", file=sys.stderr)
        sys.exit(INTERRUPTED_EXIT_CODE)
    except Exception as error:
        message = format_user_error(error)
        if message is None:
            raise
        sys.exit(f"Error: {sanitize_message(message)}")

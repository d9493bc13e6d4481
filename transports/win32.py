"""What the modules for Windows share in their use of pywin32."""

import sys

assert sys.platform == "win32"

from collections.abc import Iterator
from contextlib import contextmanager

import pywintypes


@contextmanager
def os_errors(filename: str | None = None) -> Iterator[None]:
    """Raises pywin32's errors as the kinds of OSError that the `os` module would raise."""
    try:
        yield
    except pywintypes.error as error:
        raise OSError(None, error.strerror.rstrip("."), filename, error.winerror) from None

"""Waiting for a condition."""

import time


def eventually(check, timeout=60, interval=0.05):
    """Call `check` until it returns something true, and return that.

    A failed assertion or a connection error inside `check` means "not yet"; the last one is reported.
    """
    deadline = time.monotonic() + timeout
    while True:
        cause = None
        try:
            if result := check():
                return result
        except (AssertionError, OSError) as error:
            cause = error
        if time.monotonic() > deadline:
            raise AssertionError(f"not true after {timeout} s: {cause or check.__qualname__}") from cause
        time.sleep(interval)

"""Measuring the event loop's processor time, for whoever caused it.

There is one stopwatch, and it runs for one payer at a time. So where measurements nest, the innermost payer
is charged, and no time is charged twice. It is for the event loop's thread alone.
"""

import time
import types
from collections.abc import Awaitable, Callable, Generator, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")

Charge = Callable[[float], None]

_payer: Charge | None = None
_since = 0.0


def _switch(payer: Charge | None) -> Charge | None:
    """Charge the time so far, and run for `payer` from now on. Returns the one before."""
    global _payer, _since
    previous, now = _payer, time.thread_time()
    if previous:
        previous(now - _since)
    _payer, _since = payer, now
    return previous


def lap() -> None:
    """Charge the time so far, without waiting for the end of what is being measured."""
    _switch(_payer)


@contextmanager
def measuring(charge: Charge) -> Iterator[None]:
    """For a block that does not await."""
    previous = _switch(charge)
    try:
        yield
    finally:
        _switch(previous)


async def measure(work: Awaitable[T], charge: Charge) -> T:
    """Await `work`, and charge the time that it runs. The tasks that it starts are not measured."""
    return await _in_steps(work.__await__(), charge)


@types.coroutine
def _in_steps(work: Generator[Any, Any, T], charge: Charge) -> Generator[Any, Any, T]:
    """What `await` does, with the stopwatch running during each step."""
    resume: Callable[[Any], Any] = work.send
    value: Any = None
    while True:
        previous = _switch(charge)
        try:
            awaited = resume(value)
        except StopIteration as end:
            result: T = end.value
            return result
        finally:
            value = None  # An exception's traceback leads back here, and the cycle would keep `work` alive.
            _switch(previous)
        try:
            resume, value = work.send, (yield awaited)
        except BaseException as error:
            resume, value = work.throw, error
        del awaited  # It may hold the same exception.

"""Telling controllers that a cache changed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, ParamSpec

P = ParamSpec("P")


class Signal(Generic[P]):
    """Tells whoever listens that something changed."""

    def __init__(self) -> None:
        self._listeners: list[Callable[P, None]] = []

    def fire(self, *args: P.args, **kwargs: P.kwargs) -> None:
        for listener in self._listeners:
            listener(*args, **kwargs)

    @contextmanager
    def listening(self, listener: Callable[P, None]) -> Iterator[None]:
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)

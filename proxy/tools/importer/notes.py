"""What an import tells the tenant."""

import textwrap
from collections.abc import Iterable
from typing import Literal, NamedTuple, get_args

from proxy.model.messages import one_line

_WIDTH = 400  # Enough for any sentence. Only a list of names is longer.

Level = Literal["dropped", "changed", "info", "check"]


class Note(NamedTuple):
    level: Level
    subject: str
    message: str

    def __str__(self) -> str:
        return ": ".join(self)

    def lines(self) -> list[str]:
        """Each starts with the level, so that `grep` finds all of a long note."""
        return textwrap.wrap(
            one_line(self), _WIDTH, subsequent_indent=f"{self.level}: ... ", break_on_hyphens=False
        )


class NotImportableError(Exception):
    """Why one webhook has no place in a route."""


def listing(items: Iterable[str]) -> str:
    return ", ".join(sorted(set(items)))


def in_order(notes: Iterable[Note]) -> list[Note]:
    """Each once, and last those that ask something of the reader."""
    return sorted(dict.fromkeys(notes), key=lambda note: get_args(Level).index(note.level))

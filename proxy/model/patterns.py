"""Sets of namespaces, as people list them: `dev,stage`, `team-a-*` or `*`."""

from functools import lru_cache

from msgspec import Struct

# About 700 names. Every Service of the cluster may hold this much.
MAX_BYTES = 16 * 1024


class Namespaces(Struct, frozen=True, gc=False):
    """The list is kept as one string, so that it takes no more memory than its text."""

    text: str = ""

    @classmethod
    def parse(cls, text: str) -> "Namespaces":
        """Items are separated by commas or white space. A `*` is a wildcard only at an item's end."""
        return cls(" ".join(text.replace(",", " ").split()))

    @classmethod
    def of_annotation(cls, text: str | None) -> "Namespaces | None":
        return cls.parse(text) if text and len(text) <= MAX_BYTES else None

    def __contains__(self, name: str) -> bool:
        items, prefixes = _items(self.text)
        return name in items or any(name[:length] + "*" in items for length in prefixes)


@lru_cache(maxsize=16)  # One list is asked about each of its users in a row.
def _items(text: str) -> tuple[frozenset[str], frozenset[int]]:
    """The items, and the lengths of the prefixes that end in `*`. No namespace's name is longer than 63."""
    items = frozenset(text.split())
    return items, frozenset(len(each) - 1 for each in items if each.endswith("*") and len(each) <= 64)

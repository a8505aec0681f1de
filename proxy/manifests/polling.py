"""Noticing that files changed. Polling sees every way to do it: editors' renames, kubelet's symlinks."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from pathlib import Path

from proxy.manifests.documents import FileError

INTERVAL_SECONDS = 0.25


class Poller:
    """Create it before the first read, so that no change after that read is missed."""

    def __init__(self, files: Callable[[], Iterable[Path]]) -> None:
        self._files = files
        self._reported = self._fingerprint()

    async def changes(self) -> AsyncIterator[None]:
        """Yields once a change has held still for an interval, so that a half-written file is not read."""
        previous = self._reported
        while True:
            await asyncio.sleep(INTERVAL_SECONDS)
            current = await asyncio.to_thread(self._fingerprint)
            if current == previous != self._reported:
                self._reported = current
                yield
            previous = current

    def _fingerprint(self) -> object:
        try:
            stats = {file: file.stat() for file in self._files()}
        except (OSError, FileError) as error:
            return str(error)
        return {file: (each.st_ino, each.st_size, each.st_ctime_ns) for file, each in stats.items()}

"""Setting the process up for serving: descriptors, threads, the garbage collector and the C allocator."""

import asyncio
import ctypes
import gc
import platform
import resource
import sys
from contextlib import suppress

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From glibc's malloc.h.
_MIB = 1024 * 1024
_TRIM_SECONDS = 5


def prepare_process() -> None:
    # Every call in flight is two sockets, and the usual soft limit is 1,024.
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    # A review's objects are freed by reference counting, so frequent collections would find nothing. Full
    # ones must still come often enough for deleted routes, which form cycles with their webhooks.
    gc.set_threshold(10_000, 3, 3)
    # While a thread reads a large route, the event loop must win the GIL back after each system call. By
    # default that takes 5 ms.
    sys.setswitchinterval(0.0002)


async def manage_heap() -> None:
    """Give free memory back every few seconds, and not in between.

    By itself glibc does the opposite. It returns a large review's pages at once, so that the next must
    fault them in again, and keeps those of a burst of connections for good.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    glibc = ctypes.CDLL(None)
    glibc.mallopt(_M_MMAP_THRESHOLD, 16 * _MIB)
    glibc.mallopt(_M_TRIM_THRESHOLD, 256 * _MIB)
    while True:
        await asyncio.sleep(_TRIM_SECONDS)
        glibc.malloc_trim(0)

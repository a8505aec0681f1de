"""Work on a large route, done so that reviews go on meanwhile.

Reading a route of a megabyte takes over 0.1 s, and so does working out its entries. On the event loop, every
namespace's reviews would wait for that. A thread gains no second core, but it can be interrupted.
"""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

# Up to either size the work takes a few milliseconds, and need not queue behind other namespaces' work.
LARGE_JSON_BYTES, LARGE_RULE_COUNT = 32 * 1024, 128

_thread = ThreadPoolExecutor(1)  # More threads would leave the event loop a smaller part of the GIL.


async def offload(work: Callable[[], T], *, if_: bool, charge: Callable[[float], None] | None = None) -> T:
    """`work` must touch nothing that the event loop changes, such as the route table or the live policy.

    `charge` gets the thread's processor time, even if the caller has stopped waiting.
    """
    if not if_:
        return work()
    loop = asyncio.get_running_loop()

    def timed() -> T:
        started = time.thread_time()
        try:
            return work()
        finally:
            if charge:
                loop.call_soon_threadsafe(charge, time.thread_time() - started)

    return await loop.run_in_executor(_thread, timed)

"""The work queue that every controller runs on."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Generic, Protocol, TypeVar
from weakref import WeakValueDictionary

from proxy.budgets.share import RankedShare, Share
from proxy.kube.backoff import Backoff
from proxy.signals import Signal

K = TypeVar("K", bound=Hashable)

# Work is charged once it is done, so this many of a namespace's keys can overdraw its budget together.
KEYS_PER_NAMESPACE = 4


class Payer(Protocol):
    """A namespace's budget."""

    @property
    def loop(self) -> RankedShare: ...
    @property
    def api_writes(self) -> RankedShare: ...


class WorkQueue(Generic[K]):
    """Calls `reconcile` for each key that was added, in the order of arrival.

    A key waits in the queue once however often it is added, and one worker has it at a time. `reconcile`
    may return the seconds after which it wants the key again. If it raises, whatever the exception, that key
    is tried again after a backoff of its own, and the other keys go on.

    With `budget_of`, each reconcile's processor time is charged to the key's namespace, and a key whose
    namespace is in debt waits without holding a worker. With `writes` it also waits for a debt of API writes,
    which `reconcile` charges as it makes them. With `spare` it uses only what the namespace's other work
    leaves over. `per_second` bounds the reconciles of all keys together.
    """

    def __init__(
        self,
        job: str,
        reconcile: Callable[[K], Awaitable[float | None]],
        workers: int = 1,
        *,
        budget_of: Callable[[K], Payer | None] | None = None,
        writes: bool = False,
        spare: bool = False,
        per_second: float | None = None,
    ) -> None:
        self._job, self._reconcile, self._workers = job, reconcile, asyncio.Semaphore(workers)
        self._budget_of, self._writes, self._spare = budget_of, writes, spare
        self._rate = Share(per_second, burst=per_second) if per_second else None
        self._lines: WeakValueDictionary[Payer, asyncio.Semaphore] = WeakValueDictionary()
        self._ready: asyncio.Queue[K] = asyncio.Queue()
        self._dirty: set[K] = set()  # Added since their last reconcile began.
        self._held: set[K] = set()  # Being reconciled, or backing off.
        self._timers: dict[K, tuple[float, asyncio.TimerHandle]] = {}
        self._backoffs: dict[K, Backoff] = {}

    def add(self, *keys: K) -> None:
        for key in keys:
            if key not in self._dirty and key not in self._held:
                self._ready.put_nowait(key)
            self._dirty.add(key)

    def add_after(self, key: K, seconds: float) -> None:
        """Of several times for one key, the earliest counts."""
        loop = asyncio.get_running_loop()
        due = loop.time() + (seconds := max(seconds, 0.001))
        if key not in self._timers or due < self._timers[key][0]:
            self.cancel_timer(key)
            self._timers[key] = (due, loop.call_later(seconds, self._on_timer, key))

    def cancel_timer(self, key: K) -> None:
        if scheduled := self._timers.pop(key, None):
            scheduled[1].cancel()

    async def run(self, causes: Mapping[K, Iterable[Signal[[]]]] | None = None) -> None:
        """Each key of `causes` is added now, and whenever one of its signals fires."""
        with ExitStack() as stack:
            stack.callback(self._cancel_timers)
            for key, signals in (causes or {}).items():
                self.add(key)
                for signal in signals:
                    stack.enter_context(signal.listening(partial(self.add, key)))
            async with asyncio.TaskGroup() as group:
                while True:
                    key = await self._ready.get()
                    async with self._workers:  # So that a long queue does not become as many tasks.
                        group.create_task(self._take(key))
                    await asyncio.sleep(0)  # A long queue of quick work must not hold reviews up.

    async def _take(self, key: K) -> None:
        if (budget := self._budget_of(key) if self._budget_of else None) is None:
            await self._process(key, None)
            return
        loop, writes = (each.spare if self._spare else each for each in (budget.loop, budget.api_writes))
        async with self._lines.setdefault(budget, asyncio.Semaphore(KEYS_PER_NAMESPACE)):
            # It waits only once, or a flood of reviews would starve it.
            if delay := max(loop.delay(), writes.delay() if self._writes else 0):
                await asyncio.sleep(delay)
            await self._process(key, loop)

    async def _process(self, key: K, share: Share | None) -> None:
        try:
            async with self._workers:
                if self._rate:
                    await self._rate.wait()
                    self._rate.charge(1)
                self._dirty.remove(key)
                self._held.add(key)
                self.cancel_timer(key)
                work = self._reconcile(key)
                again = await (share.measure(work) if share else work)
        except Exception as error:
            self._dirty.add(key)
            seconds = self._backoffs.setdefault(key, Backoff(self._job)).after(error)
            asyncio.get_running_loop().call_later(seconds, self._release, key)
            return
        self._backoffs.pop(key, None)
        self._release(key)
        if again is not None:
            self.add_after(key, again)

    def _release(self, key: K) -> None:
        self._held.remove(key)
        if key in self._dirty:
            self._ready.put_nowait(key)

    def _on_timer(self, key: K) -> None:
        del self._timers[key]
        self.add(key)

    def _cancel_timers(self) -> None:
        for key in list(self._timers):
            self.cancel_timer(key)

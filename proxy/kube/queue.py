"""The work queue that every controller runs on."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Generic, Protocol, TypeVar
from weakref import WeakValueDictionary

from proxy.budgets.share import Share
from proxy.kube.backoff import Backoff
from proxy.signals import Signal

K = TypeVar("K", bound=Hashable)


class Payer(Protocol):
    """A namespace's budget."""

    @property
    def loop(self) -> Share: ...
    @property
    def api_writes(self) -> Share: ...


class WorkQueue(Generic[K]):
    """Calls `reconcile` for each key that was added, in the order of arrival.

    A key waits in the queue once however often it is added, and one worker has it at a time. `reconcile`
    may return the seconds after which it wants the key again. If it raises, whatever the exception, that key
    is tried again after a backoff of its own, and the other keys go on.

    With `budget_of`, each reconcile's processor time is charged to the key's namespace, and a key whose
    namespace is in debt waits without holding a worker. With `writes` it also waits for a debt of API writes,
    which `reconcile` charges as it makes them. `per_second` bounds the reconciles of all keys together.
    """

    def __init__(
        self,
        job: str,
        reconcile: Callable[[K], Awaitable[float | None]],
        workers: int = 1,
        *,
        budget_of: Callable[[K], Payer | None] | None = None,
        writes: bool = False,
        per_second: float | None = None,
    ) -> None:
        self._job, self._reconcile, self._workers = job, reconcile, asyncio.Semaphore(workers)
        self._budget_of, self._writes = budget_of, writes
        self._rate = Share(per_second, burst=per_second) if per_second else None
        self._debtors: WeakValueDictionary[Payer, asyncio.Lock] = WeakValueDictionary()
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
        due = loop.time() + seconds
        if key not in self._timers or due < self._timers[key][0]:
            self._cancel_timer(key)
            self._timers[key] = (due, loop.call_later(max(seconds, 0.001), self._on_timer, key))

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
                    await self._workers.acquire()
                    if (budget := self._budget_of and self._budget_of(key)) and self._delay(budget):
                        self._workers.release()
                        group.create_task(self._process_after_debt(key, budget))
                    else:
                        group.create_task(self._process(key, budget))
                    await asyncio.sleep(0)  # A long queue of quick work must not hold reviews up.

    def _delay(self, budget: Payer) -> float:
        return max(budget.loop.delay(), budget.api_writes.delay() if self._writes else 0)

    async def _process_after_debt(self, key: K, budget: Payer) -> None:
        """A debtor's keys go one at a time. Each waits once, or a flood of reviews would starve it."""
        async with self._debtors.setdefault(budget, asyncio.Lock()):
            await asyncio.sleep(self._delay(budget))
            await self._workers.acquire()
            await self._process(key, budget)

    async def _process(self, key: K, budget: Payer | None) -> None:
        """The caller has acquired a worker."""
        try:
            if self._rate:
                await self._rate.wait()
                self._rate.charge(1)
            self._dirty.remove(key)
            self._held.add(key)
            self._cancel_timer(key)
            work = self._reconcile(key)
            again = await (budget.loop.measure(work) if budget else work)
        except Exception as error:
            self._dirty.add(key)
            seconds = self._backoffs.setdefault(key, Backoff(self._job)).after(error)
            asyncio.get_running_loop().call_later(seconds, self._release, key)
            return
        finally:
            self._workers.release()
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

    def _cancel_timer(self, key: K) -> None:
        if scheduled := self._timers.pop(key, None):
            scheduled[1].cancel()

    def _cancel_timers(self) -> None:
        for key in list(self._timers):
            self._cancel_timer(key)

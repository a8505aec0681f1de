"""The order in which a replica starts: first its caches, then serving and leader work side by side.

Nothing answers a review or writes to the cluster from a partial table: the one would admit what a route
forbids, and the other would unregister routes. Serving does not wait for the Lease, but it may wait for
what some leader does, such as issuing a certificate.
"""

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

Job = Callable[[], Coroutine[Any, Any, None]]


@dataclass(frozen=True)
class Stage:
    """Jobs that start together. The next stage waits for every gate, and /readyz names the first closed."""

    jobs: Sequence[Job] = ()
    gates: Mapping[str, asyncio.Event] = field(default_factory=dict)


class Elector(Protocol):
    async def run(self, lead: Job) -> None:
        """Run `lead` whenever this replica is the leader."""

    async def release(self) -> None: ...


@dataclass(frozen=True)
class Leadership:
    elector: Elector
    term: Callable[[], Sequence[Stage]]  # Called for each term, so that no state carries over.


class Manager:
    def __init__(self, caches: Sequence[Stage], serving: Sequence[Stage], leader: Leadership | None) -> None:
        self._caches, self._serving, self._leader = caches, serving, leader
        self._campaign: asyncio.Task[None] | None = None
        self.started = asyncio.Event()  # Set once the last gate of serving is open.

    async def run(self) -> None:
        """Until cancelled. Controllers retry whatever fails, so a job that still raises ends the process."""
        async with asyncio.TaskGroup() as group:
            await _start(group, self._caches)
            if leader := self._leader:
                self._campaign = group.create_task(leader.elector.run(lambda: _run(leader.term())))
            await _start(group, self._serving)
            self.started.set()

    def waiting_for(self) -> str | None:
        stages = (*self._caches, *self._serving)
        return next(
            (name for stage in stages for name, gate in stage.gates.items() if not gate.is_set()), None
        )

    async def step_down(self) -> None:
        """Leave the writing to other replicas, for good. The caches stay current."""
        leader, self._leader = self._leader, None
        if leader and self._campaign:
            self._campaign.cancel()
            await asyncio.wait([self._campaign])
            await leader.elector.release()


async def _run(stages: Iterable[Stage]) -> None:
    async with asyncio.TaskGroup() as group:
        await _start(group, stages)


async def _start(group: asyncio.TaskGroup, stages: Iterable[Stage]) -> None:
    for stage in stages:
        for job in stage.jobs:
            group.create_task(job())
        for gate in stage.gates.values():
            await gate.wait()

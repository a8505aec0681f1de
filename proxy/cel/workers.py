"""Evaluating tenants' CEL in worker processes.

CEL's iteration budget bounds neither its time nor its memory, and nothing can interrupt native code such as a
regular expression's. So it runs in a process that the kernel can end.
"""

import asyncio
import signal
import sys
import time
from asyncio.subprocess import Process
from contextlib import suppress

import msgspec

from proxy.cel.jobs import LENGTH, Job, Reply, frame
from proxy.cel.scheduler import FIRST_SLICE, Account, Scheduler, Ticket

_reply = msgspec.json.Decoder(Reply)
# A job is interrupted when its slice ends. Native code gets this much longer before its worker is killed.
_GRACE_SECONDS = 0.05
_START_SECONDS = 0.25  # The processor time that a new worker takes.


class Workers:
    def __init__(self, count: int) -> None:
        self._unstarted, self._scheduler = count, Scheduler(count)
        self.started = asyncio.Event()  # Set once some worker takes jobs.

    async def run(self, at_most: int | None = None) -> None:
        """Start the workers that no earlier call has started, and keep them running."""
        async with asyncio.TaskGroup() as group:
            for _ in range(self._unstarted)[:at_most]:
                self._unstarted -= 1
                group.create_task(self._keep_a_worker())

    async def submit(self, job: Job, account: Account) -> Reply:
        ticket = self._scheduler.join(job, account)
        try:
            return await ticket.outcome
        finally:
            self._scheduler.leave(ticket)

    async def _keep_a_worker(self) -> None:
        while True:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "proxy.cel.worker"),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.DEVNULL,  # A crash could print part of an object.
                start_new_session=True,  # Ctrl-C is for the proxy, which still needs it while draining.
            )
            try:
                await _read_reply(process)  # It has started. One that cannot start ends the proxy.
                self.started.set()
                while await self._serve_a_slice(process):
                    pass
            finally:
                with suppress(ProcessLookupError):
                    process.kill()
                await process.communicate()

    async def _serve_a_slice(self, process: Process) -> bool:
        """Returns whether the worker is fit for another."""
        ticket, seconds, is_fit = await self._scheduler.next(), 0.0, process.returncode is None
        try:
            if is_fit:
                seconds, is_fit = await self._run(ticket, process)
        finally:
            self._scheduler.done(ticket, seconds)
        return is_fit

    async def _run(self, ticket: Ticket, process: Process) -> tuple[float, bool]:
        """The processor time that one slice took, and whether the worker is still fit."""
        assert process.stdin
        kill_after = (
            ticket.seconds if ticket.seconds <= FIRST_SLICE else ticket.job.seconds
        ) + _GRACE_SECONDS
        job = msgspec.structs.replace(ticket.job, seconds=ticket.seconds, kill_after=kill_after)
        started = time.thread_time()
        process.stdin.write(frame(job))
        seconds = time.thread_time() - started
        try:
            reply = await _read_reply(process)
        except asyncio.IncompleteReadError:
            if await process.wait() != -signal.SIGPROF and not ticket.lost_a_worker:
                ticket.lost_a_worker = True  # An earlier job or the kernel may be to blame, so try another.
                return seconds, False
            reply = Reply([], kill_after, finished=False, is_fit=False)
        seconds += reply.seconds + (0 if reply.is_fit else _START_SECONDS)
        if reply.finished:
            _settle(ticket, reply)
        elif ticket.job.extras and not reply.is_fit:  # One of them may have ended the worker.
            ticket.job = msgspec.structs.replace(ticket.job, extras=())
        elif not self._scheduler.lengthen(ticket):
            _settle(ticket, reply)
        # A slice that was too short is not the namespace's fault: alone, it would have had the longest.
        # As much as a first slice is free, so that ordinary conditions are never slowed for being many.
        if (ticket.outcome.done() or not reply.is_fit) and seconds > FIRST_SLICE:
            ticket.account.charge(seconds - FIRST_SLICE)
        return seconds, reply.is_fit


def _settle(ticket: Ticket, outcome: Reply) -> None:
    if not ticket.outcome.done():
        ticket.outcome.set_result(outcome)


async def _read_reply(process: Process) -> Reply:
    assert process.stdout
    (length,) = LENGTH.unpack(await process.stdout.readexactly(LENGTH.size))
    return _reply.decode(await process.stdout.readexactly(length))

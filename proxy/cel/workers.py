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

from proxy.cel.jobs import LENGTH, Job, Limit, Report, frame
from proxy.cel.scheduler import FIRST_SLICE, Meter, Ticket, Turns

_report = msgspec.json.Decoder(Report)
# A job is interrupted when its slice ends. Native code gets this much longer before its worker is killed.
_GRACE_SECONDS = 0.05
_START_SECONDS = 0.25  # The processor time that a new worker takes.


class Workers:
    def __init__(self, count: int) -> None:
        self._count, self._turns = count, Turns(count)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for _ in range(self._count):
                group.create_task(self._keep_a_worker())

    async def submit(self, job: Job, meter: Meter, deadline: float) -> Report | Limit:
        """The job's report, or the limit that it reached. Raises TimeoutError at the deadline."""
        if (seconds := deadline - time.monotonic()) <= 0:
            raise TimeoutError
        if meter.is_spent():
            return Limit.SHARE
        ticket = self._turns.join(job, meter)
        try:
            async with asyncio.timeout(seconds):
                return await ticket.outcome
        finally:
            self._turns.leave(ticket)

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
                await _read_report(process)  # It has started. One that cannot start ends the proxy.
                while await self._serve_a_turn(process):
                    pass
            finally:
                with suppress(ProcessLookupError):
                    process.kill()
                await process.communicate()

    async def _serve_a_turn(self, process: Process) -> bool:
        """Returns whether the worker is fit for another."""
        ticket, seconds, is_fit = await self._turns.next(), 0.0, process.returncode is None
        try:
            if ticket.meter.is_spent():
                _settle(ticket, Limit.SHARE)
            elif is_fit:
                seconds, is_fit = await self._run(ticket, process)
        finally:
            self._turns.done(ticket, seconds)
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
            report = await _read_report(process)
        except asyncio.IncompleteReadError:
            if await process.wait() != -signal.SIGPROF and not ticket.lost_a_worker:
                ticket.lost_a_worker = True  # An earlier job or the kernel may be to blame, so try another.
                return seconds, False
            report = Report([], kill_after, finished=False, is_fit=False)
        seconds += report.seconds + (0 if report.is_fit else _START_SECONDS)
        if report.finished:
            _settle(ticket, report)
        elif ticket.job.extras and not report.is_fit:  # One of them may have ended the worker.
            ticket.job = msgspec.structs.replace(ticket.job, extras=())
        elif not self._turns.lengthen(ticket):
            _settle(ticket, Limit.TIMEOUT)
        # A slice that was too short is not the namespace's fault: alone, it would have had the longest.
        if ticket.outcome.done() or not report.is_fit:
            ticket.meter.charge(seconds)
        return seconds, report.is_fit


def _settle(ticket: Ticket, outcome: Report | Limit) -> None:
    if not ticket.outcome.done():
        ticket.outcome.set_result(outcome)


async def _read_report(process: Process) -> Report:
    assert process.stdout
    (length,) = LENGTH.unpack(await process.stdout.readexactly(LENGTH.size))
    return _report.decode(await process.stdout.readexactly(length))

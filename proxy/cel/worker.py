"""The CEL worker process. It answers jobs on standard input until that closes."""

import gc
import os
import resource
import signal
import sys
import time
from pathlib import Path
from types import FrameType

import msgspec

from proxy.cel import language as cel
from proxy.cel import validations
from proxy.cel.jobs import LENGTH, Job, Reply, frame
from proxy.model import wire

# Two objects of 3 MB take about 100 MB once decoded.
MAX_MEMORY_BYTES = 256 * 1024 * 1024
# A worker that keeps more between jobs is replaced, so that each job has the rest whatever ran before it.
MAX_KEPT_BYTES = 96 * 1024 * 1024
_INTERRUPT_AGAIN_SECONDS = 0.002
# For a job's extras. A hundred ordinary ones fit, and it is within what a namespace has free for a job.
_EXTRA_SECONDS = 0.005

_job = msgspec.json.Decoder(Job)


class _SliceOver(BaseException):
    """Not an Exception, so that nothing in an expression absorbs it."""


def evaluate(job: Job) -> Reply:
    review = wire.decode(wire.anything, wire.fold(bytes(job.review)))
    if review is None:
        return Reply(list(map(validations.faults_of, job.expressions)))
    value_of, reply = validations.evaluator(review["request"], bytes(job.namespace)), Reply([])
    for expression in job.expressions:
        reply.values.append(value_of(expression))
        if reply.values[-1] is False:
            break
    signal.setitimer(signal.ITIMER_VIRTUAL, _EXTRA_SECONDS, _INTERRUPT_AGAIN_SECONDS)
    try:
        for expression in job.extras:
            reply.extras.append(value_of(expression))
    except (_SliceOver, MemoryError):
        pass
    return reply


def _interrupt(_: int, running: FrameType | None) -> None:
    """Not this module, which runs as __main__, nor a library, whose cache could be left half updated."""
    if running and running.f_globals["__name__"].startswith("proxy."):
        raise _SliceOver


def _run(job: Job) -> Reply:
    started = time.process_time()
    signal.setitimer(signal.ITIMER_PROF, job.kill_after)  # SIGPROF has no handler, so it ends the process.
    signal.setitimer(signal.ITIMER_VIRTUAL, job.seconds, _INTERRUPT_AGAIN_SECONDS)
    gc.disable()  # Scanning a large object as it is decoded would double the time.
    try:
        reply = evaluate(job)
    except (_SliceOver, MemoryError):
        reply = Reply([], finished=False)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.setitimer(signal.ITIMER_PROF, 0)
    gc.enable()
    reply.seconds = time.process_time() - started
    return reply


def _kept_bytes() -> int:
    """What counts against the limit on memory, where there is one."""
    if sys.platform != "linux":
        return 0
    return int(Path("/proc/self/statm").read_bytes().split()[5]) * resource.getpagesize()


def main() -> None:
    cel.problem("true")  # Builds the environment, on nobody's clock.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    os.nice(5)  # Where they share a core, reviews come first.
    signal.signal(signal.SIGVTALRM, _interrupt)
    jobs, replies = sys.stdin.buffer, sys.stdout.buffer
    reply = Reply([])
    while True:
        replies.write(frame(reply))
        replies.flush()
        if not (header := jobs.read(LENGTH.size)):
            return
        reply = _run(wire.decode(_job, jobs.read(*LENGTH.unpack(header))))
        reply.is_fit = _kept_bytes() <= MAX_KEPT_BYTES


if __name__ == "__main__":
    main()

"""What a process has used, as Linux and the proxy's own metrics report it."""

import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

from tests.support.waiting import eventually


def cpu_seconds(process):
    """User and system time, from the clock that clock_getcpuclockid(3) gives. /proc counts only in ticks."""
    return time.clock_gettime(~process.pid << 3 | 2)


def megabytes(process, kind="VmRSS"):
    """Resident memory now, or with "VmHWM" at its highest."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(rf"{kind}:\s+(\d+) kB", status)[1]) * 1024 / 1e6


def with_children(process):
    lists = Path(f"/proc/{process.pid}/task").glob("*/children")
    return [process, *(SimpleNamespace(pid=int(pid)) for each in lists for pid in each.read_text().split())]


def forget_peak(process):
    for each in with_children(process):
        with suppress(OSError):  # A child has just ended.
            Path(f"/proc/{each.pid}/clear_refs").write_text("5")


@contextmanager
def peak_megabytes(process):
    """Yields a list that fills with the sum of the highest memory of a process and of each living child."""
    samples, stop = [], threading.Event()

    def sample():
        while not stop.wait(0.1):
            with suppress(OSError, TypeError):  # A child has just ended.
                samples.append(sum(megabytes(each, "VmHWM") for each in with_children(process)))

    forget_peak(process)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(sample)
        try:
            yield samples
        finally:
            stop.set()


def wait_until_idle(*processes):
    def idle():
        before = sum(map(cpu_seconds, processes))
        time.sleep(1)
        return sum(map(cpu_seconds, processes)) - before < 0.15

    eventually(idle, timeout=300, interval=0)


def metric(proxy, series):
    """One series, spelled as /metrics does. Parsing all of them takes seconds with thousands of routes."""

    def scrape():
        answer = proxy.health.get("/metrics")
        assert answer.status == 200, answer.text  # A frequent scraper is asked to wait.
        return answer.text

    return float(eventually(scrape, interval=1).split(f"\nwebhook_proxy_{series} ")[1].split("\n")[0])


def allowed(proxy, type_="validating"):
    return metric(proxy, f'reviews_total{{outcome="allowed",type="{type_}"}}')

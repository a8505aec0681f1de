"""What a process has used, as Linux and the proxy's own metrics report it."""

import os
import re
import time
from pathlib import Path

from tests.support.waiting import eventually


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")  # User and system time.


def megabytes(process, kind="VmRSS"):
    """Resident memory now, or with "VmHWM" at its highest."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(rf"{kind}:\s+(\d+) kB", status)[1]) * 1024 / 1e6


def wait_until_idle(*processes):
    def idle():
        before = sum(map(cpu_seconds, processes))
        time.sleep(1)
        return sum(map(cpu_seconds, processes)) - before < 0.15

    eventually(idle, timeout=300, interval=0)


def metric(proxy, series):
    """One series, spelled as /metrics does. Parsing all of them takes seconds with thousands of routes."""
    return float(proxy.health.get("/metrics").text.split(f"\nwebhook_proxy_{series} ")[1].split("\n")[0])


def allowed(proxy, type_="validating"):
    return metric(proxy, f'reviews_total{{outcome="allowed",type="{type_}"}}')

import asyncio
import json
import os
import re
import signal
import socket
import subprocess
from contextlib import contextmanager

import pytest

from proxy.model.messages import CommandError
from proxy.tools.demo import command as demo
from tests.support.process import Process
from tests.support.proxy import COMMAND


@contextmanager
def running(tmp_path, *flags):
    """The demo, which must leave no file and no server behind."""
    scratch = tmp_path / "temporary files"
    scratch.mkdir()
    environment = os.environ | {"TMPDIR": str(scratch), "WEBHOOK_PROXY_EXCLUDE_NAMESPACE": "team-a"}
    with Process([COMMAND, "demo", *flags], tmp_path / "output", env=environment, cwd=scratch) as process:
        try:
            yield process
        finally:
            process.terminate()
    assert list(scratch.iterdir()) == []
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", re.search(r"https://127.0.0.1:(\d+)", process.output)[1]))


def test_the_demo_shows_each_verdict_and_exits_0(tmp_path):
    with running(tmp_path) as process:
        assert process.wait(120) == 0, process.output
    assert re.findall(r"^(team-.)  create Pod \S+ +(\w+)", process.output, re.MULTILINE) == [
        ("team-a", "allowed"),
        ("team-a", "denied"),
        ("team-b", "patched"),
        ("team-c", "allowed"),
    ]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_keep_prints_curl_lines_that_work_until_it_is_stopped(tmp_path, number):
    with running(tmp_path, "--keep") as process:
        process.wait_until(lambda: "Ctrl-C" in process.output)
        lines = re.findall(r"^curl .*", process.output, re.MULTILINE)
        *answers, metrics = (subprocess.check_output(line, shell=True, timeout=60) for line in lines)
        process.signal(number)
        assert process.wait() == 0
    responses = [json.loads(answer)["response"] for answer in answers]
    assert [each["allowed"] for each in responses] == [True, False, True, True]
    assert ["patch" in each for each in responses] == [False, False, True, False]
    assert b"webhook_proxy_reviews_total" in metrics


def test_the_demo_fails_on_a_verdict_that_it_did_not_expect(monkeypatch):
    monkeypatch.setattr(demo, "EXAMPLES", [demo.Example("team-a", "nginx:latest", "allowed")])
    with pytest.raises(CommandError, match="should have been allowed"):
        asyncio.run(demo.demo(keep=False))

"""Starts a cluster with a real node, runs the scenarios on it, and removes it: `make test-node`."""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.node import kind, qemu
from tests.node.cluster import KUBECONFIG_VARIABLE


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other arguments go to pytest.")
    parser.add_argument("--shell", action="store_true", help="Open a shell in place of running pytest.")
    options, for_pytest = parser.parse_known_args()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)  # So that the cluster is removed then too.
    with tempfile.TemporaryDirectory(prefix="test-node-") as path, _cluster(Path(path)) as kubeconfig:
        os.environ.update(dict.fromkeys(["KUBECONFIG", KUBECONFIG_VARIABLE], str(kubeconfig)))
        if options.shell:
            return subprocess.call([os.environ.get("SHELL", "sh")])
        command = [sys.executable, "-m", "pytest", "-v", "--durations=0", Path(__file__).parent, *for_pytest]
        with subprocess.Popen(command, start_new_session=True) as tests:
            try:
                return tests.wait()
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(tests.pid, signal.SIGKILL)  # With any helm or kubectl that still waits.


def _cluster(directory):
    engine = os.environ.get("ENGINE") or next(filter(_answers, ["docker", "podman"]), "qemu")
    return qemu.cluster(directory) if engine == "qemu" else kind.cluster(directory, engine)


def _answers(engine):
    """Docker's client is often installed where no engine runs."""
    return shutil.which(engine) and not subprocess.run([engine, "info"], capture_output=True).returncode


if __name__ == "__main__":
    sys.exit(main())

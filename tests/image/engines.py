"""Building the Dockerfile, and running the image as the chart's Pod does.

An engine builds on entry and has `size`, in bytes, and `config`, the image's own. `command` gives the words
that run the image as PID 1, on the host's network, with a read-only root, no capabilities and an empty /tmp.
A `user` of None is the image's own, and `volumes` maps paths under /var/run to directories.
"""

import json
import os
import shutil
import signal
import ssl
import subprocess
import sys
from pathlib import Path

from tests.support.manifests import unique
from tests.support.tools import CACHE, ROOT, tool

NAME = "webhook-proxy:test"


def chosen():
    return os.environ.get("ENGINE") or next(filter(_answers, ["docker", "podman"]), "buildah")


def choose(directory):
    name = chosen()
    return Buildah(directory) if name == "buildah" else Docker(name)


def _answers(program):
    """Docker's client is often installed where no engine runs."""
    return shutil.which(program) and not subprocess.run([program, "info"], capture_output=True).returncode


def _run(*command):
    return subprocess.run(
        list(map(str, command)), stdout=subprocess.PIPE, text=True, check=True
    ).stdout.strip()


def _child(pid):
    return int(Path(f"/proc/{pid}/task/{pid}/children").read_text())


def _build_arguments(base):
    options = [f"--build-arg=BASE={base}"] if base else []
    return [*options, "--file", ROOT / "deploy/Dockerfile", "--tag", NAME, ROOT]


class Docker:
    """Or Podman, which takes the same words. The image stays, under `NAME`."""

    def __init__(self, program):
        self.name, self._containers = program, []

    def __enter__(self):
        _run(self.name, "build", *_build_arguments(os.environ.get("BASE")))
        (image,) = json.loads(_run(self.name, "image", "inspect", NAME))
        self.size, self.config = image["Size"], image["Config"]
        return self

    def __exit__(self, *_):
        for container in self._containers:  # Killing the client does not end its container.
            subprocess.run([self.name, "rm", "--force", container], capture_output=True)

    def command(self, user, environment, volumes, entrypoint=None):
        self._containers.append(unique("webhook-proxy-test"))
        return [
            *(self.name, "run", "--rm", f"--name={self._containers[-1]}", "--network=host"),
            *([f"--user={user}"] if user else []),
            *("--read-only", "--tmpfs=/tmp:size=16m", "--cap-drop=ALL", "--security-opt=no-new-privileges"),
            *(f"--volume={directory}:{path}:ro,z" for path, directory in volumes.items()),
            *(f"--env={name}={value}" for name, value in environment.items()),
            *([f"--entrypoint={entrypoint}"] if entrypoint else []),
            NAME,
        ]

    def terminate(self, process):
        process.signal(signal.SIGTERM)  # The client passes it on.


class Buildah:
    """Needs no daemon, cgroup or registry, but needs root. bubblewrap runs the image's file system."""

    name = "buildah"

    def __init__(self, directory):
        self._directory, self._storage = directory, directory / "storage"

    def __enter__(self):
        if os.geteuid() or not all(map(shutil.which, ["buildah", "debootstrap"])):
            raise RuntimeError(
                "Neither Docker nor Podman answers. Without them, run as root, "
                "after `apt-get install buildah debootstrap`."
            )
        base = os.environ.get("BASE") or self._debian()
        self._buildah("build", "--isolation=chroot", *self._pip_settings(), *_build_arguments(base))
        self.config = json.loads(self._buildah("inspect", "--type=image", NAME))["OCIv1"]["config"]
        self.root = self._buildah("mount", self._buildah("from", "--pull-never", NAME))
        self.size = int(_run("du", "--summarize", "--bytes", self.root).split()[0])
        return self

    def __exit__(self, *_):
        shutil.rmtree(self._storage)

    def command(self, user, environment, volumes, entrypoint=None):
        uid, gid = (user or self.config["User"]).split(":")
        variables = dict(each.split("=", 1) for each in self.config["Env"]) | environment
        mounts = []
        for path, directory in volumes.items():
            target = path.removeprefix("/var")  # /var/run is a link to /run.
            mounts += ["--dir", target, "--ro-bind", directory, target]
        return [
            # Killing bubblewrap alone would leave its child running, as another user.
            *("unshare", "--pid", "--kill-child", "--mount-proc"),
            *(tool("bwrap"), "--unshare-pid", "--as-pid-1", "--clearenv", "--chdir", "/"),
            *(word for variable in variables.items() for word in ("--setenv", *variable)),
            *("--ro-bind", self.root, "/", "--proc", "/proc", "--dev", "/dev"),
            *("--perms", "1777", "--size", str(16 * 2**20), "--tmpfs", "/tmp"),
            *("--tmpfs", "/run", *mounts),
            *("setpriv", f"--reuid={uid}", f"--regid={gid}", "--clear-groups"),
            *("--no-new-privs", "--inh-caps=-all", "--bounding-set=-all"),
            *([entrypoint] if entrypoint else self.config["Entrypoint"]),
        ]

    def terminate(self, process):
        """Neither unshare nor bubblewrap passes a signal on, so this goes to the latter's child."""
        os.kill(_child(_child(process.pid)), signal.SIGTERM)

    def _buildah(self, *arguments):
        places = [f"--root={self._storage}", f"--runroot={self._directory / 'run'}"]
        return _run("buildah", "--storage-driver=vfs", *places, *arguments)

    def _debian(self):
        """A base image of Debian's own Python, made from its packages."""
        archive = CACHE / "debian-bookworm.tar"
        if not archive.exists():
            root, packages = (
                self._directory / "debian",
                "python3,python3-venv,python-is-python3,ca-certificates",
            )
            _run("debootstrap", "--variant=minbase", f"--include={packages}", "bookworm", root)
            CACHE.mkdir(exist_ok=True)
            downloads = [
                "--exclude=./var/cache/apt/*",
                "--exclude=./var/lib/apt/lists/*",
                "--exclude=./dev/*",
            ]
            _run("tar", "--create", "--file", archive.with_suffix(".part"), *downloads, "-C", root, ".")
            archive.with_suffix(".part").rename(archive)
            shutil.rmtree(root)
        container = self._buildah("from", "scratch")
        self._buildah("add", container, archive, "/")
        self._buildah("config", "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin", container)
        self._buildah("commit", "--quiet", "--rm", container, "localhost/debian-python")
        return "localhost/debian-python"

    def _pip_settings(self):
        """The build uses the host's package index and CAs. They are mounted, so the image holds neither."""
        asked = [sys.executable, "-m", "pip", "config", "get", "global.index-url"]
        index = (
            os.environ.get("PIP_INDEX_URL") or subprocess.run(asked, capture_output=True, text=True).stdout
        )
        settings = self._directory / "pip.conf"
        settings.write_text(
            "[global]\ncert = /etc/host-ca.crt\n" + (f"index-url = {index}\n" if index else "")
        )
        ca = os.environ.get("PIP_CERT") or ssl.get_default_verify_paths().cafile
        return [f"--volume={settings}:/etc/pip.conf:ro", f"--volume={ca}:/etc/host-ca.crt:ro"]

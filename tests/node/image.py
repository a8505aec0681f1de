"""Building the proxy's image, and the sample operator's. The variable BASE chooses another base image."""

import json
import os
import shutil
import ssl
import subprocess
import sys
from importlib.metadata import version

from tests.node.cluster import IMAGE, OPERATOR, OPERATOR_IMAGE
from tests.support.tools import CACHE, ROOT

_SOURCES = {
    IMAGE: ["--file", ROOT / "deploy/Dockerfile", ROOT],
    OPERATOR_IMAGE: [f"--build-arg=KOPF={version('kopf')}", OPERATOR],
}


def run(*command, **options):
    """Returns the output. What goes to standard error is shown."""
    done = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True, check=True, **options)
    return done.stdout.strip()


def build_arguments(image, base):
    options = [f"--build-arg=BASE={base}"] if base else []
    return [*options, "--tag", image, *_SOURCES[image]]


def build_without_an_engine(image, directory):
    """Leaves the image's files in `root`, and its configuration in `config.json`. It needs root."""
    scratch = directory / "buildah"
    scratch.mkdir()

    def buildah(*arguments):
        places = [f"--root={scratch / 'storage'}", f"--runroot={scratch / 'run'}"]
        return run("buildah", "--storage-driver=vfs", *places, *arguments)

    if not (base := os.environ.get("BASE")):
        base, container = "localhost/debian-python", buildah("from", "scratch")
        buildah("add", container, _debian(scratch), "/")
        buildah("config", "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin", container)
        buildah("commit", "--quiet", "--rm", container, base)
    buildah("build", "--isolation=chroot", *_pip_settings(scratch), *build_arguments(image, base))
    config = json.loads(buildah("inspect", "--type=image", image))["OCIv1"]["config"]
    (directory / "config.json").write_text(json.dumps(config))
    run("cp", "--archive", buildah("mount", buildah("from", "--pull-never", image)), directory / "root")
    shutil.rmtree(scratch)


def _debian(scratch):
    """The files of a base image with Debian's own Python, made from its packages."""
    archive, root = CACHE / "debian-bookworm.tar", scratch / "debian"
    if not archive.exists():
        packages = "python3,python3-venv,python-is-python3,ca-certificates"
        run("debootstrap", "--variant=minbase", f"--include={packages}", "bookworm", root)
        downloads = [f"--exclude=./{each}/*" for each in ("var/cache/apt", "var/lib/apt/lists", "dev")]
        run("tar", "--create", "--file", archive.with_suffix(".part"), *downloads, "-C", root, ".")
        archive.with_suffix(".part").rename(archive)
    return archive


def _pip_settings(scratch):
    """The build uses the host's package index and CAs. They are mounted, so the image holds neither."""
    asked = [sys.executable, "-m", "pip", "config", "get", "global.index-url"]
    index = os.environ.get("PIP_INDEX_URL") or subprocess.run(asked, capture_output=True, text=True).stdout
    settings = scratch / "pip.conf"
    settings.write_text("[global]\ncert = /etc/host-ca.crt\n" + (f"index-url = {index}\n" if index else ""))
    ca = os.environ.get("PIP_CERT") or ssl.get_default_verify_paths().cafile
    return [f"--volume={settings}:/etc/pip.conf:ro", f"--volume={ca}:/etc/host-ca.crt:ro"]

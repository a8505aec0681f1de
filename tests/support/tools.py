"""The real programs that the tests run, such as etcd, Kubernetes, Helm, Prometheus and other Pythons."""

import fcntl
import functools
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = ROOT / ".cache"
KUBERNETES_VERSION = os.environ.get("KUBERNETES_VERSION") or "1.34"

# Each program is installed when it is first needed, with those that come from the same packages.
_KUBERNETES = (
    f"kubernetes-{KUBERNETES_VERSION}",
    [f"kubernetes-server {KUBERNETES_VERSION}.*", f"kubernetes-client {KUBERNETES_VERSION}.*", "etcd"],
)
_ADD_ONS = ("add-ons", ["kubernetes-helm 4.*", "prometheus", "opa"])
_PACKAGES = {
    **dict.fromkeys(["etcd", "kube-apiserver", "kube-controller-manager", "kubectl"], _KUBERNETES),
    **dict.fromkeys(["kube-scheduler", "kubelet", "kube-proxy"], _KUBERNETES),
    **dict.fromkeys(["helm", "prometheus", "opa"], _ADD_ONS),
    **dict.fromkeys(["node", "npm"], ("node-22", ["nodejs 22.*"])),
    **dict.fromkeys(["actionlint", "shellcheck"], ("actionlint", ["actionlint", "shellcheck"])),
    "helm3": ("helm-3", ["kubernetes-helm 3.*"]),
    "kind": ("kind", ["kubernetes-kind"]),
    "kustomize": ("kustomize", ["kustomize"]),
    "lua": ("lua", ["lua"]),
    "syft": ("syft", ["syft"]),
    "python3.11": ("python-3.11", ["python 3.11.*"]),
    "python3.15": ("python-3.15", ["python 3.15.* *_cp315"]),  # The build with the GIL.
}
_INSTALLED_AS = {"helm3": "helm"}


@functools.cache
def tool(name):
    """The path of a program: from KUBEBUILDER_ASSETS if it is there, and otherwise from conda-forge."""
    if (assets := os.environ.get("KUBEBUILDER_ASSETS")) and (Path(assets) / name).exists():
        return str(Path(assets).resolve() / name)
    directory, specs = _PACKAGES[name]
    # In a process of its own, so that the installer's threads and event loop end with it.
    prefix = _installed(directory, [sys.executable, "-P", __file__, CACHE / directory, *specs])
    return str(prefix / "bin" / _INSTALLED_AS.get(name, name))


def node_modules(package, version):
    """The directory that holds an npm package and what it needs. None of their install scripts is run."""
    directory = f"{package}-{version}"
    command = [tool("node"), tool("npm"), "install", "--prefix", CACHE / directory, f"{package}@{version}"]
    command += ["--ignore-scripts", "--omit=peer", "--no-audit", "--no-fund", "--no-update-notifier"]
    return _installed(directory, command) / "node_modules"


def python_package(requirement):
    """The directory, for PYTHONPATH, that holds a package which is kept out of this environment."""
    directory = f"{requirement.replace('==', '-')}-{sys.implementation.cache_tag}"
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--upgrade"]
    return _installed(directory, [*command, "--no-deps", "--target", CACHE / directory, requirement])


def _installed(directory, command):
    prefix = CACHE / directory
    CACHE.mkdir(exist_ok=True)
    with (CACHE / f"{directory}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "complete").exists():
            subprocess.run(command, check=True)
            (prefix / "complete").touch()
    return prefix


async def _install(prefix, specs):
    from rattler import VirtualPackage, install, solve

    records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=False)


if __name__ == "__main__":
    import asyncio

    print(f"Installing {', '.join(sys.argv[2:])} from conda-forge", file=sys.stderr)
    asyncio.run(_install(sys.argv[1], sys.argv[2:]))
    os._exit(0)  # The installer's threads can abort the interpreter while it shuts down.

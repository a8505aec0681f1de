"""A cluster whose one node is an emulated machine. It needs root, but no container engine or registry.

The control plane runs on the host, and the node in qemu. A tap joins them in a new network namespace, which
has no other link and no default route, and which ends with its last process. So nothing on the host changes,
and the addresses below reach nobody else.
"""

import ctypes
import hashlib
import io
import json
import os
import shutil
import tarfile
import tomllib
from contextlib import contextmanager
from functools import partial
from ipaddress import ip_network
from pathlib import Path

from tests.node.cluster import IMAGE, OPERATOR, OPERATOR_IMAGE, PYTHON_IMAGE
from tests.node.image import build_without_an_engine, run
from tests.support.control_plane import ControlPlane
from tests.support.process import Process
from tests.support.tools import CACHE, ROOT, tool

GUEST_FILES = Path(__file__).with_name("guest")
HOST, GUEST = "192.0.2.1", "192.0.2.2"
PODS, SERVICES = ip_network("198.51.100.0/24"), ip_network("203.0.113.0/24")
_CLONE_NEWNET = 0x40000000
# What costs little on real processors can cost much on emulated ones.
_FOR_SPEED = (
    "mitigations=off norandmaps init_on_alloc=0 transparent_hugepage=never cgroup_disable=pressure "
    "apparmor=0 audit=0 nowatchdog ipv6.disable=1"
)
_PROGRAMS = ["qemu-system-x86_64", "debootstrap", "buildah", "mkfs.ext4", "ip"]


@contextmanager
def cluster(directory):
    """Yields the administrator's kubeconfig. The calling process stays in the cluster's network namespace."""
    if os.geteuid() or not all(map(shutil.which, _PROGRAMS)):
        raise SystemExit(
            "Neither Docker nor Podman answers. Without them, run as root, "
            "after `apt-get install qemu-system-x86 debootstrap buildah e2fsprogs iproute2`."
        )
    script = GUEST_FILES / "build"
    guest = _cached("guest", [script.read_text()], lambda path: run(script, path))
    images = _make_image_disk(directory)
    for program in ("kubelet", "helm"):  # Whatever is to be downloaded must be here by now.
        tool(program)
    _enter_a_network_of_its_own()
    with _ControlPlane(directory / "plane") as plane:
        _make_node_disk(directory, plane, images)
        with _boot(guest, directory) as machine:
            print(f"Booting the node. Its console is {machine.log_path}", flush=True)
            machine.wait_until(lambda: _is_ready(plane), timeout=900)
            yield plane.admin_kubeconfig


class _ControlPlane(ControlPlane):
    """With a scheduler and every controller, each under the name that it has in any cluster."""

    def _choose_addresses(self):
        self.host, self.services, self._claims = HOST, SERVICES, []

    def _api_server_flags(self, *arguments):
        replaced = ("--advertise-address", "--endpoint-reconciler", "--authorization", "--disable-admission")
        return [
            *(flag for flag in super()._api_server_flags(*arguments) if not flag.startswith(replaced)),
            f"--advertise-address={HOST}",
            "--authorization-mode=Node,RBAC",
            "--kubelet-preferred-address-types=InternalIP",
        ]

    def _start(self):
        super()._start()
        self.controller_manager(
            "*",
            flags=[
                f"--kubeconfig={self.kubeconfig(user='system:kube-controller-manager')}",
                "--use-service-account-credentials",
                f"--root-ca-file={self.directory / 'ca.crt'}",
                f"--flex-volume-plugin-dir={self.directory / 'plugins'}",
                "--node-monitor-grace-period=5m",  # An emulated kubelet can be late.
            ],
        )
        login = f"--kubeconfig={self.kubeconfig(user='system:kube-scheduler')}"
        self._spawn("kube-scheduler", login, "--leader-elect=false", "--secure-port=0")


def _cached(name, inputs, build):
    """The directory that `build` fills. It does so again when one of the texts in `inputs` has changed."""
    path, stamp = CACHE / f"qemu-{name}", CACHE / f"qemu-{name}" / "inputs"
    digest = hashlib.sha256("".join(inputs).encode()).hexdigest()
    if not (stamp.exists() and stamp.read_text() == digest):
        print(f"Building {path}, which takes some minutes", flush=True)
        shutil.rmtree(path, ignore_errors=True)
        path.mkdir(parents=True)
        build(path)
        stamp.write_text(digest)
    return path


def _make_image_disk(directory):
    """One disk holds the files of every image. Returns each image's configuration, by its name.

    There is no registry, so the Debian base also stands in for Python's image and the sandbox's.
    A change to `proxy/` alone is copied in, with no new build.
    """
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    shared = [(ROOT / ".ci/constraints.txt").read_text(), os.environ.get("BASE", "")]
    inputs = [repr(project), (ROOT / "deploy/Dockerfile").read_text(), *shared]
    proxy = _cached("image", inputs, partial(build_without_an_engine, IMAGE))
    inputs = [*((OPERATOR / each).read_text() for each in ("Dockerfile", "bakery.py")), *shared]
    operator = _cached("operator", inputs, partial(build_without_an_engine, OPERATOR_IMAGE))

    root = directory / "image"
    run("cp", "--archive", proxy / "root", root)
    run("cp", "--archive", operator / "root/opt/bakery", root / "opt")
    (package,) = root.glob("opt/webhook-proxy/lib/*/site-packages/proxy")
    shutil.rmtree(package)
    shutil.copytree(ROOT / "proxy", package, ignore=shutil.ignore_patterns("__pycache__"))
    compile_all = ["python", "-m", "compileall", "-q", "--invalidation-mode=unchecked-hash"]
    run("chroot", root, *compile_all, Path("/") / package.relative_to(root))
    _make_disk(root, directory / "image.ext4")

    base = {"Env": ["PATH=/usr/bin"]}
    return {
        IMAGE: json.loads((proxy / "config.json").read_text()),
        OPERATOR_IMAGE: json.loads((operator / "config.json").read_text()),
        PYTHON_IMAGE: base,
        "localhost/pause:latest": base | {"Entrypoint": ["sleep", "infinity"]},
    }


def _make_node_disk(directory, plane, images):
    files = directory / "node"
    files.mkdir()
    for program in (GUEST_FILES / "init", tool("kubelet"), tool("kube-proxy")):
        shutil.copy(program, files)
    shutil.copy(plane.kubeconfig(user="system:node:guest", groups=["system:nodes"]), files / "kubelet.conf")
    shutil.copy(plane.kubeconfig(user="system:kube-proxy"), files / "kube-proxy.conf")
    (files / "addresses").write_text(f"HOST={HOST} GUEST={GUEST} PODS={PODS}\n")
    _write_empty_images(files / "images.tar", images)
    _make_disk(files, directory / "node.ext4")


def _write_empty_images(path, configs):
    """An archive as `docker save` writes it, whose images share one layer with no files."""
    layer = bytes(2 * tarfile.BLOCKSIZE)
    rootfs = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]}
    members, manifest = {"layer.tar": layer}, []
    for number, (name, config) in enumerate(configs.items()):
        image = {"architecture": "amd64", "os": "linux", "config": config, "rootfs": rootfs}
        members[f"{number}.json"] = json.dumps(image).encode()
        manifest.append({"Config": f"{number}.json", "RepoTags": [name], "Layers": ["layer.tar"]})
    members["manifest.json"] = json.dumps(manifest).encode()
    with tarfile.open(path, "w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def _make_disk(files, disk):
    run("mkfs.ext4", "-q", "-O", "^has_journal", "-d", files, disk, "1G")
    shutil.rmtree(files)


def _enter_a_network_of_its_own():
    if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "cannot make a network namespace")
    for command in (
        "link set lo up",
        "tuntap add guest mode tap",
        f"address add {HOST}/24 dev guest",
        "link set guest up",
        f"route add {PODS} via {GUEST}",
        f"route add {SERVICES} via {GUEST}",
    ):
        run("ip", *command.split())


def _boot(guest, directory):
    disks = [f"{guest}/root.ext4,snapshot=on", f"{directory}/node.ext4", f"{directory}/image.ext4"]
    command = [
        *("qemu-system-x86_64", "-nodefaults", "-no-reboot", "-display", "none", "-serial", "stdio"),
        *("-accel", "tcg,tb-size=512", "-machine", "q35", "-cpu", "Westmere", "-smp", "2", "-m", "4096"),
        *("-kernel", guest / "vmlinuz", "-initrd", guest / "initrd", "-device", "virtio-rng-pci"),
        *("-append", f"console=ttyS0 quiet panic=-1 {_FOR_SPEED}"),
        *(word for disk in disks for word in ("-drive", f"file={disk},format=raw,if=virtio,cache=unsafe")),
        *("-netdev", "tap,id=tap,ifname=guest,script=no,downscript=no"),
        *("-device", "virtio-net-pci,netdev=tap,romfile="),
    ]
    # Linux shares the cores between sessions. With under one core, the node misses Kubernetes' own timeouts.
    return Process(command, directory / "console.log", start_new_session=True)


def _is_ready(plane):
    """The node takes Pods, and kube-proxy leads the API server's own Service back to it."""
    if plane.api.get("/api/v1/nodes/guest").ok()["spec"].get("taints"):
        return False
    through_the_service = f"--server=https://{SERVICES[1]}"
    return plane.kubectl(through_the_service, "--request-timeout=5s", "get", "--raw=/readyz")

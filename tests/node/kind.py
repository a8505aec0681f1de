"""A kind cluster, on Docker or Podman."""

import os
from contextlib import contextmanager

from tests.node.cluster import IMAGE, OPERATOR_IMAGE
from tests.node.image import build_arguments, run
from tests.support.manifests import unique
from tests.support.tools import tool


@contextmanager
def cluster(directory, engine):
    """Yields the administrator's kubeconfig. The user's own is left alone."""
    name, kubeconfig = unique("webhook-proxy"), directory / "kubeconfig"
    archives = {IMAGE: directory / "proxy.tar", OPERATOR_IMAGE: directory / "operator.tar"}
    environment = os.environ | {"KIND_EXPERIMENTAL_PROVIDER": engine, "KUBECONFIG": str(kubeconfig)}

    def kind(*arguments):
        run(tool("kind"), *arguments, f"--name={name}", env=environment)

    for image, archive in archives.items():
        run(engine, "build", *build_arguments(image, os.environ.get("BASE")))
        run(engine, "save", "--output", archive, image)
    try:
        kind("create", "cluster", "--wait=5m")
        for archive in archives.values():
            kind("load", "image-archive", archive)
        yield kubeconfig
    finally:
        kind("delete", "cluster")

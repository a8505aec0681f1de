"""`webhook-proxy release`."""

import argparse
import os
import re
from pathlib import Path

from proxy.model import names


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "crds", nargs="+", type=_crd_name, metavar="CRD", help="A CRD's name, as plural.group."
    )
    parser.add_argument(
        "--kubeconfig",
        type=Path,
        metavar="FILE",
        default=os.environ.get("WEBHOOK_PROXY_KUBECONFIG") or None,
        help="The cluster. Without it: KUBECONFIG, then ~/.kube/config, then the Pod's ServiceAccount.",
    )


def run(arguments: argparse.Namespace) -> int:
    from proxy.tools.release import release  # Only now: the Kubernetes client takes a second to import.

    release(arguments.crds, arguments.kubeconfig)
    return 0


def _crd_name(text: str) -> str:
    if not re.fullmatch(rf"{names.DNS_LABEL}\.{names.DNS_SUBDOMAIN}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a CRD's name, such as orders.shop.example")
    return text

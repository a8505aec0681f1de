"""`webhook-proxy release`: handing the conversion of CRDs back."""

import argparse
import asyncio
import os
import re
from pathlib import Path

from proxy.cli import inputs
from proxy.controllers.conversion import crds
from proxy.kube.api import APIError, connect
from proxy.model import names
from proxy.model.messages import CommandError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "crds", nargs="+", type=_crd_name, metavar="CRD", help="A CRD's name, as plural.group."
    )
    inputs.add_cluster(parser)
    parser.set_defaults(kubeconfig=os.environ.get("WEBHOOK_PROXY_KUBECONFIG") or None)


def run(arguments: argparse.Namespace) -> int:
    if failures := asyncio.run(_release_each(arguments.crds, arguments.kubeconfig, arguments.context)):
        raise CommandError("; ".join(failures))
    return 0


def _crd_name(text: str) -> str:
    if not re.fullmatch(rf"{names.DNS_LABEL}\.{names.DNS_SUBDOMAIN}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a CRD's name, such as orders.shop.example")
    return text


async def _release_each(names: list[str], kubeconfig: Path | None, context: str | None) -> list[str]:
    """One CRD's failure does not keep the others from being released."""
    failures = []
    async with connect(kubeconfig, context) as api:
        for name in names:
            try:
                print(f"{name}: {await crds.release(api, name)}")
            except (APIError, crds.ReleaseError) as error:
                failures.append(f"{name}: {error}")
    return failures

"""The arguments that several commands share."""

import argparse
import re
import sys
from pathlib import Path

from proxy.manifests.documents import STDIN
from proxy.model import names
from proxy.model.messages import CommandError


def add_files(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", metavar="FILE", nargs="*", help="YAML or JSON, or a directory of it; - or none is stdin"
    )


def file_names(arguments: argparse.Namespace) -> list[str]:
    if not arguments.files and sys.stdin.isatty():
        raise CommandError("name a FILE, or pipe manifests in")
    return list(dict.fromkeys(arguments.files)) or [STDIN]


def add_cluster(parser: argparse.ArgumentParser) -> None:
    """`kubeconfig` and `context`, for `connect`."""
    parser.add_argument(
        "--kubeconfig",
        type=Path,
        metavar="FILE",
        help="the cluster (default: KUBECONFIG, then ~/.kube/config, then the Pod's ServiceAccount)",
    )
    parser.add_argument(
        "--context", metavar="NAME", help="the kubeconfig's context (default: the current one)"
    )


def add_namespaces(parser: argparse.ArgumentParser, everything: str) -> None:
    """`everything` says what -A covers."""
    group = parser.add_mutually_exclusive_group()
    group.add_argument(
        "-n",
        "--namespace",
        type=namespace,
        action="append",
        default=[],
        help="a namespace; may be repeated (default: the context's)",
    )
    group.add_argument("-A", "--all-namespaces", action="store_true", help=everything)


def namespaces(arguments: argparse.Namespace) -> list[str] | None:
    """Empty for the context's, and None for all."""
    return None if arguments.all_namespaces else list(dict.fromkeys(arguments.namespace))


def add_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", choices=("text", "json"), default="text", help="the format (default: %(default)s)"
    )


def namespace(text: str) -> str:
    if len(text) > 63 or not re.fullmatch(names.DNS_LABEL, text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a namespace's name")
    return text

"""`webhook-proxy sidecar`."""

import argparse
import asyncio
from pathlib import Path

from proxy.cli import inputs


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-n", "--namespace", required=True, type=inputs.namespace, help="the namespace that callers see"
    )
    parser.add_argument("--port", required=True, type=_port, help="the port on 127.0.0.1 to serve HTTPS on")
    parser.add_argument(
        "--directory", required=True, type=Path, metavar="DIR", help="where to write the CA, as ca.crt"
    )
    parser.add_argument(
        "--kubeconfig",
        type=Path,
        metavar="FILE",
        help="the cluster; its user is ignored (default: KUBECONFIG, then ~/.kube/config, then the Pod's)",
    )
    parser.add_argument(
        "--token-directory",
        type=Path,
        metavar="DIR",
        help="in a Pod: where the other containers mount their token, which --directory then links to",
    )


def run(arguments: argparse.Namespace) -> int:
    from proxy.sidecar.server import serve  # Imported late, so that --help answers at once.

    namespace, port, directory = arguments.namespace, arguments.port, arguments.directory
    asyncio.run(serve(namespace, port, directory, arguments.kubeconfig, arguments.token_directory))
    return 0


def _port(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) < 65536):
        raise argparse.ArgumentTypeError(f"{text!r} is not a port, such as 6443")
    return int(text)

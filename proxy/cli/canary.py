"""`webhook-proxy canary`."""

import argparse
import asyncio

from proxy.cli import inputs

_EXIT_STATUS = {"passed": 0, "failed": 1, "unknown": 3}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Exits with 0 if the path works, 1 if it does not, and 3 if the dry run could not be made."
    )
    parser.add_argument(
        "-n",
        "--namespace",
        type=inputs.namespace,
        help="the proxy's own namespace (default: the one that the guard's configuration names)",
    )
    parser.add_argument(
        "--wait", type=_seconds, default=0, metavar="SECONDS", help="try again for this long, until it passes"
    )
    inputs.add_cluster(parser)


def run(arguments: argparse.Namespace) -> int:
    from proxy.tools.canary import prove  # Imported late, so that --help answers at once.

    result = asyncio.run(prove(arguments.namespace, arguments.kubeconfig, arguments.context, arguments.wait))
    print(f"{result.outcome} ({result.reason}): {result.message}")
    return _EXIT_STATUS[result.outcome]


def _seconds(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds, such as 60")
    return int(text)

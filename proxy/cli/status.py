"""`webhook-proxy status`."""

import argparse
import asyncio
import json
import os
import sys

from msgspec import to_builtins

from proxy.cli import inputs


def configure(parser: argparse.ArgumentParser) -> None:
    inputs.add_namespace(parser, or_all=True)
    inputs.add_cluster(parser)
    inputs.add_output(parser)
    parser.epilog = "Exits with 0 if it could list the routes, whatever their state, and otherwise with 1."


def run(arguments: argparse.Namespace) -> int:
    from proxy.tools.status import text  # Imported late, so that --help answers at once.
    from proxy.tools.status.command import status

    report = asyncio.run(
        status(arguments.kubeconfig, arguments.context, arguments.namespace, arguments.all_namespaces)
    )
    if arguments.output == "json":
        _show(json.dumps(to_builtins(report), indent=2))  # msgspec's own would pass C1 controls through.
    else:
        _show("\n".join(text.lines(report)))
    return 1 if report.routes is None else 0


def _show(output: str) -> None:
    try:
        print(output, flush=True)
    except BrokenPipeError:  # As with `| head`. Python would flush again at exit, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

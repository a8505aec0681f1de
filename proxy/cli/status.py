"""`webhook-proxy status`."""

import argparse
import asyncio
import json
import os
import sys

from msgspec import to_builtins

from proxy.cli import inputs


def configure(parser: argparse.ArgumentParser) -> None:
    inputs.add_namespaces(parser, "every namespace, and the installation")
    inputs.add_cluster(parser)
    inputs.add_output(parser)
    parser.epilog = "Exits with 0 if it could list the routes, whatever their state, and otherwise with 1."


def run(arguments: argparse.Namespace) -> int:
    from proxy.tools.status import text  # Imported late, so that --help answers at once.
    from proxy.tools.status.command import merged, status

    reports = asyncio.run(status(arguments.kubeconfig, arguments.context, inputs.namespaces(arguments)))
    if arguments.output == "json":  # msgspec's own encoder would pass C1 controls through.
        _show(json.dumps(to_builtins(merged(reports)), indent=2))
    else:
        headed = len(reports) > 1
        _show("\n\n".join("\n".join(text.lines(each, headed)) for each in reports))
    return 1 if any(each.routes is None for each in reports) else 0


def _show(output: str) -> None:
    try:
        print(output, flush=True)
    except BrokenPipeError:  # As with `| head`. Python would flush again at exit, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

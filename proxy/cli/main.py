"""The `webhook-proxy` command. Only the chosen command's module is imported, so that each starts quickly."""

import argparse
import gc
import importlib
import io
import os
import signal
import sys
from typing import NoReturn

from proxy import __version__
from proxy.model.messages import CommandError, one_line

# Each module has `configure(parser)` and `run(arguments) -> exit status`.
COMMANDS = {
    "serve": ("serve", "Run the proxy, on a cluster or on route files."),
    "demo": ("demo", "Run the proxy and two example tenants on loopback, and show what happens to reviews."),
    "import": ("import_", "Turn native webhook configurations into WebhookRoutes."),
    "check": ("check", "Validate WebhookRoutes offline, and give their verdict on an object."),
    "canary": ("canary", "Prove with a dry run that the API server can reach the proxy."),
    "scan": ("scan", "Show what a namespace's routes say about the objects that already exist."),
    "status": ("status", "Show who routes what, and what is wrong."),
    "release": ("release", "Hand the conversion of CRDs back to whatever had it before the proxy."),
    "sidecar": ("sidecar", "Serve the Kubernetes API on loopback, as one namespace sees it."),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")


def main() -> int:
    # A container's PID 1 never gets a signal that has no handler, and the imports below can take seconds.
    # `serve` has nothing to finish until it sets its own, and being stopped is its normal end.
    signal.signal(
        signal.SIGTERM, lambda number, _: os._exit(0 if sys.argv[1:2] == ["serve"] else 128 + number)
    )
    return run_command()


def run_command() -> int:
    parser = _Parser(prog="webhook-proxy", description="Namespaced admission webhooks for Kubernetes.")
    parser.add_argument("--version", action="version", version=f"webhook-proxy {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, (module_name, summary) in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if sys.argv[1:2] == [name]:
            gc.disable()  # Importing makes little garbage, and looking for it slows `check` by a fifth.
            module = importlib.import_module(f"proxy.cli.{module_name}")
            gc.freeze()
            gc.enable()
            module.configure(command)
            command.set_defaults(run=module.run)
    arguments = parser.parse_args()
    if isinstance(sys.stdout, io.TextIOWrapper):  # A tenant's text may not fit its encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if sys.argv[1] in ("serve", "demo", "sidecar") and os.name == "nt":
            raise CommandError("the proxy itself does not run on Windows; use WSL, or the container image")
        return int(arguments.run(arguments))
    except CommandError as error:
        print(f"webhook-proxy {sys.argv[1]}: {one_line(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130

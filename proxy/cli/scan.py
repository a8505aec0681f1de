"""`webhook-proxy scan`."""

import argparse
import asyncio
import json
import sys
import traceback
from contextlib import suppress

from proxy.cli import inputs
from proxy.model.messages import CommandError, one_line
from proxy.tools.scan.report import FAILED


def configure(parser: argparse.ArgumentParser) -> None:
    inputs.add_cluster(parser)
    inputs.add_namespaces(parser, "every namespace that has a route")
    inputs.add_output(parser)
    parser.add_argument(
        "--route",
        action="append",
        default=[],
        metavar="NAME",
        help="report on this route only; may be repeated (default: every route)",
    )
    parser.add_argument(
        "--qps", type=_rate, default=100, metavar="N", help="requests a second (default: %(default)s)"
    )
    parser.epilog = (
        "Exit status: 0 if nothing would be denied; 1 if something would; 2 if the scan could not run; "
        "3 if it found no denial, but could not check everything."
    )


def run(arguments: argparse.Namespace) -> int:
    """Status 1 means a denial here, so no error is left to the caller or to the interpreter."""
    try:
        return _scan(arguments)
    except (CommandError, OSError) as error:
        print(f"webhook-proxy scan: {one_line(error)}", file=sys.stderr)
    except Exception:
        traceback.print_exc()
    return FAILED


def _scan(arguments: argparse.Namespace) -> int:
    from proxy.tools.scan.command import Options, scan  # Imported late, so that --help answers at once.

    options = Options(
        arguments.kubeconfig, arguments.context, inputs.namespaces(arguments), arguments.route, arguments.qps
    )
    report = asyncio.run(scan(options))
    lines = [json.dumps(report.as_json(), indent=2)] if arguments.output == "json" else report.lines()
    print("\n".join(lines), flush=True)
    return report.exit_status()


def _rate(text: str) -> float:
    with suppress(ValueError):
        if (rate := float(text)) > 0:
            return rate
    raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")

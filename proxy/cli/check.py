"""`webhook-proxy check`."""

import argparse
import json
import sys
from contextlib import suppress
from ipaddress import ip_address

from proxy.cli import inputs
from proxy.model.messages import CommandError, one_line
from proxy.tools.check.report import print_for_people, report_on, unmet
from proxy.tools.check.writes import WriteOptions


def configure(parser: argparse.ArgumentParser) -> None:
    inputs.add_files(parser)
    parser.add_argument(
        "-n", "--namespace", type=inputs.namespace, help="the namespace of routes and objects that name none"
    )
    inputs.add_output(parser)
    request = parser.add_argument_group("the verdict on a write")
    request.add_argument("--object", metavar="FILE", help="the objects that are written")
    request.add_argument(
        "--operation",
        type=str.upper,
        choices=("CREATE", "UPDATE", "DELETE", "CONNECT"),
        help="default: CREATE, or UPDATE with --old-object",
    )
    request.add_argument("--old-object", metavar="FILE", help="the same objects before an UPDATE")
    request.add_argument("--subresource", metavar="NAME", help="such as status, scale or exec")
    request.add_argument("--user", metavar="NAME", help="who writes, for expressions")
    request.add_argument(
        "--backend",
        metavar="HOST:PORT",
        type=_loopback,
        help="call the webhooks at this HTTPS server on loopback, whatever certificate it shows",
    )
    request.add_argument(
        "--expect", choices=("allowed", "denied"), help="exit with 1 unless each object gets this verdict"
    )


def run(arguments: argparse.Namespace) -> int:
    for flag in ("operation", "old_object", "subresource", "user", "backend", "expect"):
        if getattr(arguments, flag) and not arguments.object:
            raise CommandError(f"--{flag.replace('_', '-')} needs --object")
    if arguments.old_object and arguments.operation not in (None, "UPDATE"):
        raise CommandError("--old-object is only for --operation UPDATE")
    request = None
    if arguments.object:
        operation = arguments.operation or ("UPDATE" if arguments.old_object else "CREATE")
        request = WriteOptions(
            arguments.object,
            arguments.old_object,
            operation,
            arguments.subresource or "",
            arguments.user or "",
            arguments.backend,
        )
    report = report_on(inputs.file_names(arguments), arguments.namespace, request)
    if arguments.output == "json":
        print(json.dumps(report, indent=2))
    else:
        print_for_people(report)
    problems = unmet(report, arguments.expect) if arguments.expect else []
    sys.stdout.flush()
    for problem in problems:
        print(one_line(f"error: {problem}"), file=sys.stderr)
    return 0 if report["valid"] and not problems else 1


def _loopback(text: str) -> tuple[str, int]:
    """No certificate is verified and the object may be a Secret, so nothing may leave this machine."""
    host, _, port = text.rpartition(":")
    host = host.removeprefix("[").removesuffix("]")
    with suppress(ValueError):
        if 0 < int(port) < 2**16 and (host == "localhost" or ip_address(host).is_loopback):
            return host, int(port)
    raise argparse.ArgumentTypeError(
        f"{text!r} is not a loopback address and a port, such as localhost:8443; "
        "for a server in a cluster, use kubectl port-forward"
    )

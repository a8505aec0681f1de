"""`webhook-proxy check`."""

import argparse
import json

from proxy.cli import inputs
from proxy.model.messages import CommandError
from proxy.tools.check.report import WriteOptions, print_for_people, report_on


def configure(parser: argparse.ArgumentParser) -> None:
    inputs.add_files(parser)
    parser.add_argument(
        "-n", "--namespace", type=inputs.namespace, help="the namespace of routes and objects that name none"
    )
    inputs.add_output(parser)
    request = parser.add_argument_group("which webhooks would be called")
    request.add_argument("--object", metavar="FILE", help="the objects that are written")
    request.add_argument(
        "--operation",
        type=str.upper,
        choices=("CREATE", "UPDATE", "DELETE", "CONNECT"),
        help="default: CREATE, or UPDATE with --old-object",
    )
    request.add_argument("--old-object", metavar="FILE", help="the same objects before an UPDATE")
    request.add_argument("--subresource", metavar="NAME", help="such as status, scale or exec")
    request.add_argument("--user", metavar="NAME", help="who writes, for match conditions")


def run(arguments: argparse.Namespace) -> int:
    for flag in ("operation", "old_object", "subresource", "user"):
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
        )
    report = report_on(inputs.file_names(arguments), arguments.namespace, request)
    if arguments.output == "json":
        print(json.dumps(report, indent=2))
    else:
        print_for_people(report)
    return 0 if report["valid"] else 1

"""`webhook-proxy import`."""

import argparse
from pathlib import Path

from proxy.cli import inputs
from proxy.model import names
from proxy.model.route import CAReference
from proxy.routing.route import ISSUED, CASource
from proxy.tools.importer.command import Inputs, print_routes
from proxy.tools.importer.importer import Destination


def configure(parser: argparse.ArgumentParser) -> None:
    inputs.add_files(parser)
    parser.add_argument(
        "-n", "--namespace", required=True, type=inputs.namespace, help="the namespace of the routes"
    )
    parser.add_argument(
        "--namespace-labels",
        metavar="KEY=VALUE,...",
        type=_labels,
        action="extend",
        default=[],
        help="that namespace's labels, against which each namespaceSelector is evaluated",
    )
    trust = parser.add_mutually_exclusive_group()
    trust.add_argument(
        "--ca-from",
        metavar="[KIND/]NAME[:KEY]",
        type=_ca_source,
        help="the Secret (the default) or ConfigMap, and its key (ca.crt), that holds the backends' CA",
    )
    trust.add_argument(
        "--issue-certificate", action="store_true", help="have the proxy issue the backends' certificate"
    )
    parser.add_argument(
        "--crds", metavar="FILE", action="append", default=[], help="also read the CRDs in this file"
    )
    parser.add_argument(
        "--kubeconfig", metavar="FILE", type=Path, help="ask this cluster which resources exist"
    )
    parser.add_argument(
        "--proxy-namespace",
        metavar="NAMESPACE",
        type=inputs.namespace,
        default=names.PROXY,
        help="where the proxy runs (default: %(default)s)",
    )
    parser.add_argument(
        "--rewrite", action="store_true", help="print the whole stream, fit for a namespace's admin to apply"
    )
    parser.add_argument(
        "--admin-output",
        metavar="FILE",
        type=_output_file,
        help="with --rewrite: write here what only a cluster administrator can apply",
    )
    parser.add_argument(
        "--sidecar",
        metavar="IMAGE",
        type=_image,
        help="with --rewrite: give the operator's Pods a sidecar, from this image of webhook-proxy",
    )
    holders = parser.add_mutually_exclusive_group()
    holders.add_argument(
        "--tenant",
        metavar="KIND/NAME",
        type=_tenant,
        action="append",
        default=[],
        help="with --rewrite: the User, Group or ServiceAccount that gets the tenant's rights",
    )
    holders.add_argument(
        "--aggregate-to-admin",
        action="store_true",
        help="with --rewrite: give those rights to the admin of every namespace",
    )
    parser.set_defaults(refuse=parser.error)


def run(arguments: argparse.Namespace) -> int:
    if not arguments.rewrite and (arguments.admin_output or arguments.tenant or arguments.aggregate_to_admin):
        arguments.refuse("--admin-output, --tenant and --aggregate-to-admin need --rewrite")
    if arguments.sidecar and not arguments.rewrite:
        arguments.refuse("--sidecar needs --rewrite")
    ca = ISSUED if arguments.issue_certificate else arguments.ca_from
    given = Inputs(inputs.file_names(arguments), arguments.crds, arguments.kubeconfig)
    destination = Destination(
        arguments.namespace, dict(arguments.namespace_labels), arguments.proxy_namespace, ca
    )
    if arguments.rewrite:
        from proxy.tools.importer.rewrite.command import print_stream  # A plain import need not load it.

        print_stream(
            given,
            destination,
            arguments.admin_output,
            arguments.tenant,
            arguments.aggregate_to_admin,
            arguments.sidecar,
        )
    else:
        print_routes(given, destination)
    return 0


def _output_file(text: str) -> Path:
    if text in ("", "-"):
        raise argparse.ArgumentTypeError("name a file: standard output has the tenant's part")
    return Path(text)


def _image(text: str) -> str:
    if text.split() != [text]:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not an image, such as registry.example/webhook-proxy:0.3.0"
        )
    return text


def _tenant(text: str) -> tuple[str, str]:
    kind, _, name = text.partition("/")
    kinds = {each.lower(): each for each in ("User", "Group", "ServiceAccount")}
    if kind.lower() not in kinds or not name:
        raise argparse.ArgumentTypeError(f"{text!r} is not User/NAME, Group/NAME or ServiceAccount/NAME")
    return kinds[kind.lower()], name


def _labels(text: str) -> list[tuple[str, str]]:
    labels = []
    for label in filter(None, map(str.strip, text.split(","))):
        key, equals, value = label.partition("=")
        if not (equals and names.is_qualified_name(key) and names.is_label_value(value)):
            raise argparse.ArgumentTypeError(f"{label!r} is not a label, such as team=shop")
        labels.append((key, value))
    return labels


def _ca_source(text: str) -> CASource:
    holder, colon, key = text.partition(":")
    kind, _, name = holder.rpartition("/")
    kinds = {"": "Secret", "secret": "Secret", "configmap": "ConfigMap"}
    try:
        fields = {"kind": kinds[kind.lower()], "name": name, "key": key if colon else None}
        reference = CAReference.model_validate(fields)
    except (KeyError, ValueError):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not [KIND/]NAME[:KEY], such as orders-tls or ConfigMap/roots:root-cert.pem"
        ) from None
    return CASource(reference.kind, reference.name, reference.key)

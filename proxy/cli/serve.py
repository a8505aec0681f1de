"""`webhook-proxy serve`. Its flags are the fields of Settings."""

import argparse
import re
from typing import Any, get_origin

from pydantic import ValidationError

from proxy.model.messages import CommandError
from proxy.model.schema import problems_of
from proxy.runtime.settings import PREFIX, Settings

_METAVARS = {
    "namespace": "NAME",
    "host": "ADDRESS",
    "routes": "PATH",
    "conversion": "CRD=NAMESPACE[,NAMESPACE...]",
    "exclude_namespace": "NAME",
    "exclude_resource": "RESOURCE[.GROUP]",
    "allow_caller": "CALLER",
    "backend_secret_labels": "JSON",
    "backend_secret_annotations": "JSON",
    "log_level": "LEVEL",
}


def flag(field: str) -> str:
    return f"--{field.replace('_', '-')}"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        f"Each flag is also a variable: --metrics-port is {PREFIX}METRICS_PORT. "
        "There, the values of a repeatable flag are separated by spaces."
    )
    for name, field in Settings.model_fields.items():
        metavar = _METAVARS.get(name, "FILE" if field.default is None else "N")
        options: dict[str, Any] = {"metavar": metavar, "help": field.description}
        if field.annotation is bool:
            options = {"action": "store_true", "help": field.description}
        elif get_origin(field.annotation) is list:
            options.update(action="append", help=f"{field.description} Repeatable.")
        elif field.default is not None:
            options.update(help=f"{field.description} Default: {field.default}.")
        parser.add_argument(flag(name), default=argparse.SUPPRESS, **options)


def run(arguments: argparse.Namespace) -> int:
    settings = read(arguments)
    from proxy.runtime import replica  # Only now, so that --help and a bad flag answer at once.

    replica.main(settings)
    return 0


def read(arguments: argparse.Namespace) -> Settings:
    given = {name: value for name, value in vars(arguments).items() if name in Settings.model_fields}
    try:
        return Settings(**given)
    except ValidationError as error:
        field, message = problems_of(error)[0]
        if name := re.split(r"[.[]", field)[0]:
            message = f"{flag(name) if name in given else PREFIX + name.upper()}: {message}"
        raise CommandError(message) from None

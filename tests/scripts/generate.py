"""Writes the files that are derived from others: `make generate`."""

import json

import yaml

from proxy.model import crd
from proxy.model.route import WebhookRoute
from tests.support import chart
from tests.support.tools import ROOT

_KEEP = {"helm.sh/resource-policy": "keep"}
_REFERENCE = "docs/reference/webhookroute.md"
_REFERENCE_MARK = "<!-- From here on, generated from proxy/model by `make generate`. -->\n"


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data):
        return True


def _notice(source):
    return f"# Generated from {source} by `make generate`. Do not edit.\n"


def _crd(make, **metadata):
    definition = make()
    definition["metadata"].update(metadata)
    return _notice("proxy/model") + yaml.dump(definition, Dumper=_Dumper, sort_keys=False, width=110)


def _alerts():
    return _notice("deploy/alerts.yaml") + (ROOT / "deploy/alerts.yaml").read_text()


def _install():
    lines = chart.template({"createNamespace": True}).splitlines(keepends=True)
    kept = (line for line in lines if line.strip() and not line.startswith(("# Source:", "# Generated")))
    return _notice("deploy/chart") + "".join(kept)


def _reference():
    spec, status = (crd.schema(WebhookRoute)["properties"][name] for name in ("spec", "status"))
    validating, mutating = (spec["properties"][name]["items"] for name in ("validating", "mutating"))
    shared = {
        name for name, field in validating["properties"].items() if mutating["properties"].get(name) == field
    }
    sections = {
        "Spec": _rows(spec, "spec.", closed={"validating", "mutating"}),
        "Every webhook": _rows(validating, only=shared),
        "Validating webhooks only": _rows(validating, only=validating["properties"].keys() - shared),
        "Mutating webhooks only": _rows(mutating, only=mutating["properties"].keys() - shared),
        "Status": _rows(status, "status."),
    }
    return _with_tables(_REFERENCE, sections)


def _with_tables(page, sections):
    written, _ = (ROOT / page).read_text().split(_REFERENCE_MARK)
    header = "| Field | Type | Default | Meaning |\n|---|---|---|---|\n"
    tables = (f"\n## {title}\n\n{header}{''.join(rows)}" for title, rows in sections.items())
    return written + _REFERENCE_MARK + "".join(tables)


def _rows(node, prefix="", only=None, closed=()):
    """A table row for each field of `node` and for all within it, but for what is within `closed` fields."""
    for name, field in node.get("properties", {}).items():
        if only is None or name in only:
            default = "required" if name in node.get("required", ()) else ""
            if "default" in field:
                default = "`" + json.dumps(field["default"]).replace('"', "") + "`"
            meaning = field["description"].replace("*", r"\*").replace("<", r"\<")
            yield f"| `{prefix}{name}` | {_type(field)} | {default} | {meaning} |\n"
            if name not in closed:
                yield from _rows(field.get("items", field), f"{prefix}{name}{'[]' * ('items' in field)}.")


def _type(field):
    if "enum" in field:
        return ", ".join(f"`{value}`" for value in field["enum"])
    if "items" in field:
        count = f"{field['minItems']} to" if "minItems" in field else "up to"
        return f"list of {count} {field['maxItems']}: {_type(field['items'])}"
    if "maxProperties" in field:
        return f"map of up to {field['maxProperties']}"
    if "maximum" in field:
        return f"integer, {field['minimum']} to {field['maximum']}"
    return field.get("type", "any JSON") + (f" (≤ {field['maxLength']})" if "maxLength" in field else "")


# In order: the install is rendered from a chart that holds the two before it.
FILES = {
    "crds/webhookroutes.yaml": lambda: _crd(crd.route_definition),
    "crds/webhookroutepolicies.yaml": lambda: _crd(crd.policy_definition),
    # Templates, because Helm never upgrades what is in a chart's crds/.
    "deploy/chart/templates/crd.yaml": lambda: _crd(crd.route_definition, annotations=_KEEP),
    "deploy/chart/templates/crd-policies.yaml": lambda: _crd(crd.policy_definition, annotations=_KEEP),
    # A chart cannot read a file outside itself.
    "deploy/chart/files/alerts.yaml": _alerts,
    "deploy/chart/Chart.yaml": chart.metadata,
    "deploy/install.yaml": _install,
    _REFERENCE: _reference,
}

if __name__ == "__main__":
    for path, content in FILES.items():
        (ROOT / path).write_text(content())

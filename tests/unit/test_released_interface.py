"""A release's commands, flags, variables, chart values and CRD fields may grow, and never shrink."""

import pytest
import yaml

from tests.support.chart import CHART
from tests.support.control_plane import INSTALL
from tests.support.releases import interface
from tests.support.releases.schemas import narrowings, without_references
from tests.support.releases.table import CURRENT, RELEASES

# A changed pattern or CEL rule is reported as a narrowing. Once you have made sure that it takes all that
# the released one took, put the reported line here, with the reason.
KNOWN_TO_WIDEN = {
    # Without injectCABundle and issueCertificate, it is each released rule: exactly one source of trust.
    ".spec.backend: has the new rule has(self.injectCABundle) && self.injectCABundle ? !(has(self.caFrom) && "
    "has(self.issueCertificate) && self.issueCertificate) : [has(self.caBundle), has(self.caFrom), "
    "has(self.issueCertificate) && self.issueCertificate].exists_one(each, each)",
}

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda each: each.version)


def crds_in(manifests):
    kind = "CustomResourceDefinition"
    return {each["metadata"]["name"]: each["spec"] for each in manifests if each and each["kind"] == kind}


def facts_of(crd):
    yield f"scope {crd['scope']}"
    for key, value in crd["names"].items():
        yield from (f"{key} {name}" for name in (value if isinstance(value, list) else [value]))
    for version in crd["versions"]:
        name = version["name"]
        yield f"{name} served: {version['served']}"
        yield from (f"{name} subresource {each}" for each in version.get("subresources", ()))
        yield from (f"{name} column {each['name']}" for each in version.get("additionalPrinterColumns", ()))


def without_supplied_requirements(schema, values):
    """A value that the chart's own values.yaml sets is not required of a user."""
    fields = schema.get("properties", {})
    schema["required"] = [name for name in schema.get("required", ()) if name not in values]
    for name, value in values.items():
        if isinstance(value, dict) and name in fields:
            without_supplied_requirements(fields[name], value)
    return schema


@each_release
def test_every_released_command_and_flag_is_still_there(release):
    released = release.recorded("interface.yaml")["command line"]
    assert set(released) - set(interface.command_line(CURRENT)) == set()


@each_release
def test_every_released_variable_is_still_read(release, tmp_path):
    released = release.recorded("interface.yaml")["variables"]
    assert interface.variables(CURRENT, [*released, "serve WEBHOOK_PROXY_ABSENT"], tmp_path) == released


@each_release
def test_the_chart_takes_every_value_that_it_took(release):
    released = without_references(release.recorded("interface.yaml")["chart values"])
    defaults = yaml.safe_load((CHART / "values.yaml").read_text())
    current = without_supplied_requirements(without_references(interface.chart_schema(CURRENT)), defaults)
    assert set(narrowings(released, current)) - KNOWN_TO_WIDEN == set()


@each_release
def test_each_crd_keeps_its_names_and_takes_every_object_that_it_took(release):
    released = crds_in(release.recorded("manifests.yaml"))
    current = crds_in(yaml.load_all(INSTALL.read_text(), yaml.CSafeLoader))
    assert released
    for name, crd in released.items():
        assert set(facts_of(crd)) - set(facts_of(current[name])) == set()
        schemas = {each["name"]: each["schema"]["openAPIV3Schema"] for each in current[name]["versions"]}
        for version in crd["versions"]:
            found = narrowings(version["schema"]["openAPIV3Schema"], schemas[version["name"]])
            assert set(found) - KNOWN_TO_WIDEN == set()


@pytest.mark.parametrize(
    ("wide", "narrow"),
    [
        ({"properties": {"a": {}}}, {"properties": {}}),
        ({}, {"required": ["a"]}),
        ({"type": ["string", "integer"]}, {"type": "string"}),
        ({"type": "number"}, {"type": "integer"}),
        ({}, {"type": "string"}),
        ({"enum": ["a", "b"]}, {"enum": ["a"]}),
        ({"enum": ["a", "b"]}, {"const": "a"}),
        ({}, {"enum": ["a"]}),
        ({"minimum": 0}, {"minimum": 1}),
        ({"maxLength": 2}, {"maxLength": 1}),
        ({}, {"maxItems": 1}),
        ({}, {"pattern": "a"}),
        ({}, {"x-kubernetes-validations": [{"rule": "self > 1"}]}),
        ({}, {"additionalProperties": False}),
        ({"additionalProperties": {"maxLength": 2}}, {"additionalProperties": {"maxLength": 1}}),
        ({"anyOf": [{"const": ""}, {"minLength": 3}]}, {"minLength": 3}),
    ],
    ids=str,
)
def test_a_schema_that_narrows_is_reported_at_any_depth_and_one_that_widens_is_not(wide, narrow):
    wide, narrow = ({"properties": {"list": {"items": each}}} for each in (wide, narrow))
    (line,) = narrowings(wide, narrow)
    assert line.startswith(".list[]")
    assert list(narrowings(narrow, wide)) == []


def test_a_changed_default_is_reported():
    assert list(narrowings({"default": 1}, {"default": 2}, ".a")) == [".a: the default is 2, and was 1"]

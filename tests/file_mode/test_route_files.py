import json

import pytest
import yaml

from tests.support.manifests import webhook
from tests.support.proxy import Proxy
from tests.support.site import KEPT, LOADED, failure_in

FLAGS = ["--max-routes=3"]


def dump(*objects):
    return yaml.safe_dump_all(objects)


def test_routes_follow_a_file_as_it_is_added_edited_and_removed(team):
    assert team.validate()["allowed"]
    team.serve(validating=[webhook("/deny")])
    assert failure_in(team.validate(), 403)
    file = team.site.routes / team.file
    team.site.after(lambda: file.write_text(file.read_text().replace("path: /deny", "path: /warn")))
    assert team.validate()["warnings"]
    team.site.remove(team.file)
    assert team.validate().keys() == {"uid", "allowed"}


def test_routes_follow_a_mounted_config_map(new_site):
    """The kubelet swaps one hidden symlink, and every file points through it."""
    site = new_site()
    team = site.team()

    def publish(path):
        version = site.routes / f"..{path}"
        version.mkdir()
        (version / team.file).write_text(dump(team.service(), team.route(validating=[webhook(f"/{path}")])))
        (site.routes / "..next").symlink_to(version.name)
        (site.routes / "..next").replace(site.routes / "..data")

    publish("deny")
    site.after(lambda: (site.routes / team.file).symlink_to(f"..data/{team.file}"))
    assert failure_in(team.validate(), 403)
    site.after(lambda: publish("warn"))
    assert team.validate()["warnings"]


def test_a_directory_that_vanishes_keeps_its_routes(new_site):
    site = new_site()
    team = site.team().serve(validating=[webhook("/deny")])
    entry = site.after(lambda: site.routes.rename(site.directory / "away"))
    assert (entry["message"], entry["cause"]) == (KEPT, f"{site.routes}: No such file or directory")
    assert failure_in(team.validate(), 403)
    assert site.after(lambda: (site.directory / "away").rename(site.routes))["message"] == LOADED


def test_what_editors_leave_beside_a_file_is_not_read(team):
    for name in (".routes.yaml.swp", "routes.yaml~", "routes.yaml.bak", ".#routes.yaml", "README.md"):
        (team.site.routes / name).write_bytes(b"\x00 [")
    team.serve(validating=[webhook("/deny")])
    assert failure_in(team.validate(), 403)


def with_anchors(route, service):
    service["metadata"] = "METADATA"
    route["spec"]["backend"]["service"]["name"] = route["metadata"]["name"] = "backend"
    text = yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": [route, service]})
    return (
        text.replace("  metadata:\n", "  metadata: &shared\n").replace("METADATA", "{<<: *shared}").encode()
    )


def as_kubectl_prints(route, service):
    route["metadata"] |= {"uid": "1", "generation": 2, "creationTimestamp": "DATE", "labels": {"a": "b"}}
    service |= {"status": {"loadBalancer": {}}}
    return (
        dump(route | {"status": {"conditions": []}}, service).replace("DATE", "2026-01-02T03:04:05Z").encode()
    )


SAVED_AS = {
    "CRLF": lambda *objects: dump(*objects).replace("\n", "\r\n").encode(),
    "UTF-8 with a BOM": lambda *objects: dump(*objects).encode("utf-8-sig"),
    "UTF-16": lambda *objects: dump(*objects).encode("utf-16"),
    "comments and empty documents": lambda *objects: f"# é\n---\n---\n{dump(*objects)}--- # end\n".encode(),
    "no final newline": lambda *objects: dump(*objects).rstrip().encode(),
    "a JSON List with tabs": lambda *objects: json.dumps(
        {"kind": "List", "items": objects}, indent="\t"
    ).encode(),
    "anchors": with_anchors,
    "kubectl's output": as_kubectl_prints,
    "among other kinds": lambda *objects: dump(
        {"apiVersion": "apps/v1", "kind": "Deployment"}, *objects
    ).encode(),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_a_file_means_the_same_however_it_was_saved(team, name):
    content = SAVED_AS[name](team.route(validating=[webhook("/deny")]), team.service())
    entry = team.site.write(team.file, content)
    assert entry["message"] == LOADED, entry
    assert "denied by the backend" in failure_in(team.validate(), 403)


def test_a_file_of_an_earlier_release_stays_in_force_and_the_log_says_what_to_quote(team):
    selector = {"matchExpressions": [{"key": "KEY", "operator": "NotIn", "values": ["WORD"]}]}
    text = dump(team.service(), team.route(validating=[webhook("/deny", objectSelector=selector)]))
    entry = team.site.write(team.file, text.replace("KEY", "n").replace("WORD", "1e3").encode())
    assert entry["message"] == LOADED
    assert "denied by the backend" in failure_in(team.validate(), 403)
    assert "where kubectl and `check` read 1000" in team.site.proxy.output
    team.site.remove(team.file)


def edited(old, new):
    return lambda team: dump(team.service(), team.route(validating=[webhook("/allow")])).replace(old, new)


def with_condition(team):
    condition = {"name": "typo", "expression": "object.("}
    return dump(team.route(validating=[webhook("/allow", matchConditions=[condition])]))


BROKEN = {
    "line 2": lambda team: "kind: [\n",
    "document 1: kind: required": lambda team: "just: text\n",
    "no-break space": edited("    path: /allow\n", "    path:\xa0/allow\n"),
    "document 2 (WebhookRoute main): spec.validating[0].paht: unknown field": edited("path:", "paht:"),
    "spec.validating[0].rules[0].operations[0]": edited("CREATE", "PATCH"),
    "document 2 (WebhookRoute main): apiVersion": edited("v1alpha1", "v2"),
    "document 2 (Webhookroute main): kind": edited("WebhookRoute", "Webhookroute"),
    "document 1 (Service backend): metadata.namespace: required": edited("  namespace: ", "  generateName: "),
    "document 1 (Service backend): spec.clusterIP": edited("127.0.0.1", "localhost"),
    "document 1 (Service backend): spec.ports[0].port": edited("- port: ", "- port: https"),
    "spec.backend.caBundle": lambda team: dump(team.route(backend={"caBundle": "bm90IFBFTQ=="})),
    "spec.validating[0].matchConditions[0].expression": with_condition,
    "metadata.name: is already defined": lambda team: dump(team.route(), team.route()),
    "--max-routes": lambda team: dump(*map(team.route, "abcd")),
    "nests deeper": lambda team: "[" * 900 + "]" * 900,
    "line 1, column": lambda team: "[" * 100_000,
}


@pytest.mark.parametrize("cause", BROKEN)
def test_a_bad_file_is_named_with_its_fault_and_the_last_good_routes_stay(neighbour, cause):
    site = neighbour.site
    entry = site.write(neighbour.file, BROKEN[cause](neighbour).encode())
    try:
        assert entry["message"] == KEPT
        assert entry["cause"].startswith(f"{site.routes / neighbour.file}: ")
        assert cause in entry["cause"]
        assert failure_in(neighbour.validate(), 403)
    finally:
        neighbour.serve(validating=[webhook("/deny")])


def test_a_bad_file_at_the_start_is_one_line_and_a_failure(tmp_path):
    routes = tmp_path / "routes.yaml"
    routes.write_text("kind: WebhookRoute\n")
    with Proxy.on_files(tmp_path, routes, wait=False) as proxy:
        assert proxy.wait() == 1
        [line] = proxy.output.splitlines()
    assert f"{routes}: document 1" in line


def test_a_route_without_its_service_is_loaded_and_fails_closed(team):
    assert team.site.write(team.file, [team.route(validating=[webhook("/allow")])])["message"] == LOADED
    assert f"Service {team.namespace}/backend does not exist" in failure_in(team.validate())

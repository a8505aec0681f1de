"""CRD conversion through the proxy. In v1 an Order has `item: "3 x tea"`, in v2 `product` and `count`."""

import codecs
import json
import subprocess
from contextlib import ExitStack

import pytest

from tests.support.backend import Reply
from tests.support.definitions import CRDS, define_orders, order, version
from tests.support.installation import GUARD, LEASE, SECRET, wait_for_reason
from tests.support.manifests import BACKEND_PORT, unique
from tests.support.proxy import COMMAND, Proxy
from tests.support.tenant import Tenant
from tests.support.waiting import eventually

V1 = version("v1", {"type": "object", "properties": {"item": {"type": "string"}}})
_FIELDS = {"product": {"type": "string"}, "count": {"type": "integer"}, "giftWrap": {"type": "boolean"}}
V2 = version("v2", {"type": "object", "properties": _FIELDS})


def converter(signature, spoil=lambda objects: objects):
    def convert(call):
        wanted = call.request["desiredAPIVersion"]
        objects = [converted(each, wanted, signature) for each in call.request["objects"]]
        return {"result": {"status": "Success"}, "convertedObjects": spoil(objects)}

    return convert


def converted(original, wanted, signature):
    if wanted.endswith("v2"):
        count, _, product = original["spec"]["item"].partition(" x ")
        spec = {"product": product, "count": int(count)}
    else:
        spec = {"item": "{count} x {product}".format(**original["spec"])}
    metadata = {**original["metadata"], "annotations": {"by": signature}}
    return {**original, "apiVersion": wanted, "metadata": metadata, "spec": spec}


class Shop:
    """A CRD with its default converter in `home`. `team` may bring its own, and `guest` may not."""

    def __init__(self, plane, stack):
        self.plane, self.api, self._stack = plane, plane.api, stack
        self.home, self.team, self.guest = (stack.enter_context(Tenant(plane)) for _ in range(3))
        for name in ("home", "team", "guest"):
            getattr(self, name).backend.behaviours["/convert"] = converter(name)
        self.group = f"{unique('shop')}.example"
        self.crd = f"orders.{self.group}"
        self.path = f"{CRDS}/{self.crd}"

    def start(self, **spec):
        define_orders(self.api, self.group, V1, V2, **spec)
        self.original = self.api.get(self.path).ok()
        grant = f"{self.crd}={self.home.namespace},{self.team.namespace}"
        name = f"conversion-{self.group}"
        rules = [{"apiGroups": ["apiextensions.k8s.io"], "resources": ["customresourcedefinitions"]}]
        rules[0] |= {"resourceNames": [self.crd], "verbs": ["get", "list", "watch", "patch"]}
        rbac = "/apis/rbac.authorization.k8s.io/v1"
        self.api.post(f"{rbac}/clusterroles", {"metadata": {"name": name}, "rules": rules}).ok()
        account = "--serviceaccount=webhook-proxy:webhook-proxy"
        self.plane.kubectl("create", "clusterrolebinding", name, f"--clusterrole={name}", account)
        self.proxy = self._stack.enter_context(Proxy.on_cluster(self.plane, "--conversion", grant))
        return self

    def route(self, tenant, **options):
        return tenant.route(conversion=[{"crd": self.crd, "path": "/convert"}], **options)

    def create(self, tenant, name="o"):
        return tenant.create(order(f"{self.group}/v1", name, item="3 x tea"))

    def listed(self):
        """Who converted each namespace's order, in a cluster-wide list."""
        items = self.api.get(f"/apis/{self.group}/v2/orders").ok()["items"]
        assert all(each["spec"] == {"product": "tea", "count": 3} for each in items)
        return {each["metadata"]["namespace"]: each["metadata"]["annotations"]["by"] for each in items}

    def conversion(self):
        return self.api.get(self.path).ok()["spec"]["conversion"]

    def release(self):
        kubeconfig = self.plane.kubeconfig(token=self.plane.token())
        command = [COMMAND, "release", self.crd, "--kubeconfig", kubeconfig]
        return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.fixture
def new_shop(plane):
    with ExitStack() as stack:
        shop = Shop(plane, stack)
        yield shop
        plane.api.patch(shop.path, {"spec": {"conversion": {"strategy": "None", "webhook": None}}})
    plane.api.delete(LEASE)


@pytest.fixture
def shop(new_shop):
    new_shop.start().route(new_shop.team, wait=False)
    new_shop.route(new_shop.home)
    new_shop.team.wait_for()
    return new_shop


def test_create_get_list_and_watch_work_in_both_versions(shop):
    v1, v2 = f"{shop.group}/v1", f"{shop.group}/v2"
    shop.create(shop.home).ok()
    shop.create(shop.guest).ok()
    shop.team.create(order(v2, "o", product="tea", count=3)).ok()
    assert shop.api.get(shop.team.path("orders/o", v1)).ok()["spec"] == {"item": "3 x tea"}
    assert shop.listed() == {
        shop.home.namespace: "home",
        shop.team.namespace: "team",
        shop.guest.namespace: "home",
    }

    path = shop.team.path("orders/o", v2)
    start = shop.api.get(path).ok()
    changed = shop.api.put(path, {**start, "spec": {"product": "rice", "count": 5}}).ok()
    assert changed["spec"] == {"product": "rice", "count": 5}
    since = f"watch=true&timeoutSeconds=2&resourceVersion={start['metadata']['resourceVersion']}"
    for api_version, spec in ((v1, {"item": "5 x rice"}), (v2, changed["spec"])):
        (line,) = shop.api.get(f"/apis/{api_version}/orders?{since}").text.splitlines()
        assert json.loads(line)["object"]["spec"] == spec
    seen = {
        each["metadata"]["namespace"] for call in shop.team.backend.calls for each in call.request["objects"]
    }
    assert seen == {shop.team.namespace}


@pytest.mark.parametrize("trouble", ["dead", "slow", "wrong"])
def test_a_tenants_bad_converter_does_not_break_the_cluster_wide_list(shop, trouble):
    backend = shop.team.backend
    if trouble == "dead":
        backend.stop()
    elif trouble == "slow":
        backend.behaviours["/convert"] = backend.behaviours["/hang"]
    else:
        backend.behaviours["/convert"] = converter("team", spoil=lambda objects: objects * 2)
    for number in range(5):
        shop.create(shop.team, f"o{number}").ok()
    shop.create(shop.home).ok()
    assert shop.listed() == {shop.home.namespace: "home", shop.team.namespace: "home"}
    assert eventually(shop.team.events)[0]["reason"] == "CallFailed"


GIFT = {"product": "tea", "count": 3, "giftWrap": True}


def keeping_gifts(signature, annotation=None, field=None):
    """A converter that knows `giftWrap`, and in v1 keeps it in an annotation or a field."""

    def one(original, wanted):
        result, annotations = (
            converted(original, wanted, signature),
            original["metadata"].get("annotations", {}),
        )
        others = result["metadata"]["annotations"] = {k: v for k, v in annotations.items() if k != annotation}
        if wanted.endswith("v2"):
            if annotation in annotations or field in original["spec"]:
                result["spec"]["giftWrap"] = True
        elif original["spec"].get("giftWrap"):
            (others if annotation else result["spec"])[annotation or field] = "yes"
        return result

    def convert(call):
        objects = [one(each, call.request["desiredAPIVersion"]) for each in call.request["objects"]]
        return {"result": {"status": "Success"}, "convertedObjects": objects}

    return convert


# Each would lose `giftWrap`, and all but the first would bring it back from a round trip of their own.
LOSSY_DEFAULTS = {
    "drops it": converter("home"),
    "keeps it in a field that v1 prunes": keeping_gifts("home", field="giftWrap"),
    "keeps it in an annotation of its own": keeping_gifts("home", annotation="home/gift"),
}


def test_the_default_stands_in_for_a_write_only_if_it_loses_nothing(shop):
    own, v2 = keeping_gifts("team", annotation="team/gift"), f"{shop.group}/v2"
    for number, (name, default) in enumerate(LOSSY_DEFAULTS.items()):
        shop.home.backend.behaviours["/convert"] = default
        shop.team.backend.behaviours["/convert"] = lambda call: Reply(b"", 503)
        refused = shop.team.create(order(v2, f"gift{number}", **GIFT))
        assert (refused.status, "would lose spec.giftWrap" in refused.message) == (500, True), name
        shop.team.create(order(v2, f"plain{number}", product="tea", count=3)).ok()
        shop.team.backend.behaviours["/convert"] = own
        assert shop.team.create(order(v2, f"gift{number}", **GIFT)).ok()["spec"] == GIFT


def test_a_slow_converter_keeps_a_field_that_only_it_knows(shop):
    own, v2 = keeping_gifts("team", annotation="team/gift"), f"{shop.group}/v2"

    def after_the_default(call):
        eventually(lambda: shop.home.backend.calls)
        return own(call)

    shop.home.backend.behaviours["/convert"] = converter("home")
    shop.team.backend.behaviours["/convert"] = after_the_default
    names = [f"o{number}" for number in range(20)]
    assert [shop.team.create(order(v2, name, **GIFT)).ok()["spec"] for name in names] == [GIFT] * 20
    assert [each["spec"] for each in shop.api.get(f"/apis/{v2}/orders").ok()["items"]] == [GIFT] * 20


def test_the_default_does_not_read_an_object_that_has_another_converters_annotation(shop):
    v2 = f"{shop.group}/v2"
    shop.home.backend.behaviours["/convert"] = keeping_gifts("home", annotation="home/gift")
    shop.team.backend.behaviours["/convert"] = keeping_gifts("team", annotation="team/gift")
    for name, spec in (("gift", GIFT), ("plain", {"product": "tea", "count": 3})):
        manifest = order(v2, name, **spec)
        manifest["metadata"]["annotations"] = {"written-by": "a person"}
        shop.team.create(manifest).ok()
    shop.team.backend.stop()
    assert shop.api.get(shop.team.path("orders/plain", v2)).ok()["spec"] == {"product": "tea", "count": 3}
    assert (
        "would lose metadata.annotations.team/gift" in shop.api.get(shop.team.path("orders/gift", v2)).message
    )


def test_a_converter_may_ask_for_a_retry_and_start_with_a_byte_order_mark(shop):
    def awkward(call):
        if len(call.backend.calls) == 1:
            return Reply(status=429, headers={"Retry-After": "0"})
        return Reply(codecs.BOM_UTF8 + json.dumps(call.answer(converter("home")(call))).encode())

    shop.create(shop.home).ok()
    shop.home.backend.behaviours["/convert"] = awkward
    assert shop.listed() == {shop.home.namespace: "home"}


def test_when_the_default_fails_the_message_names_the_crd_and_nothing_is_stored(shop):
    before = shop.create(shop.guest).ok()
    shop.home.backend.behaviours["/convert"] = lambda call: Reply(b"", 503)
    answer = shop.api.patch(shop.guest.path("orders/o", f"{shop.group}/v2"), {"spec": {"count": 9}})
    assert answer.status == 500
    assert f"cannot convert {shop.crd}" in answer.message
    assert "HTTP status 503" in answer.message
    assert shop.api.get(shop.guest.path("orders/o", f"{shop.group}/v1")).ok() == before


def test_the_crd_is_taken_only_once_the_default_works_and_nothing_else_changes(new_shop):
    shop = new_shop.start()
    shop.route(shop.home, backend={"service": {"name": "missing"}}, wait=False)
    shop.route(shop.team, wait=False)
    wait_for_reason(shop.home, "Ready", "ServiceNotFound")
    wait_for_reason(shop.team, "Ready", "NoDefaultConverter")
    assert shop.api.get(shop.path).ok() == shop.original

    shop.route(shop.home)
    spec = shop.api.get(shop.path).ok()["spec"]
    assert spec["conversion"]["webhook"]["clientConfig"]["service"]["path"] == "/convert"
    assert {**spec, "conversion": None} == {**shop.original["spec"], "conversion": None}
    shop.create(shop.home).ok()
    assert shop.listed() == {shop.home.namespace: "home"}


def test_a_converter_that_was_not_opted_in_is_told_so_and_gets_nothing(shop):
    shop.route(shop.guest, wait=False)
    shop.home.route("other", conversion=[{"crd": "others.shop.example"}], wait=False)
    message = wait_for_reason(shop.guest, "Ready", "ConversionNotGranted")["Ready"]["message"]
    assert f"--conversion {shop.crd}=" in message
    wait_for_reason(shop.home, "Ready", "ConversionNotGranted", "other")
    shop.create(shop.guest).ok()
    assert shop.listed() == {shop.guest.namespace: "home"}
    assert shop.guest.backend.calls == []


def test_the_crd_follows_a_new_ca(shop):
    shop.create(shop.home).ok()
    before = shop.conversion()
    shop.api.delete(SECRET).ok()
    eventually(lambda: shop.listed() and shop.proxy.logs("serving with new certificates"))
    assert shop.conversion() != before
    shop.api.patch(shop.path, {"spec": {"names": {"shortNames": ["anew"]}}}).ok()  # Makes it reconnect.
    assert shop.listed() == {shop.home.namespace: "home"}


def test_the_proxy_backs_off_from_a_ca_injector_and_says_who_it_is(shop):
    injected = {"webhook": {"clientConfig": {"caBundle": shop.home.backend.identity.ca_bundle}}}
    asked = {"metadata": {"annotations": {"injector.example/inject-ca": "true"}}}
    shop.api.patch(f"{shop.path}?fieldManager=installer", asked).ok()
    shop.create(shop.home).ok()
    ours = shop.conversion()
    for _ in range(3):
        eventually(lambda: shop.conversion() == ours)
        shop.api.patch(f"{shop.path}?fieldManager=injector", {"spec": {"conversion": injected}}).ok()

    accused = f'field manager "injector" keeps overwriting spec.conversion of CRD {shop.crd}'
    for tenant in (shop.home, shop.team):
        assert accused in wait_for_reason(tenant, "Ready", "ConversionContested")["Ready"]["message"]
    assert accused in eventually(lambda: shop.team.events("ConversionContested"))[0]["message"]
    (line,) = shop.proxy.logs("backing off from a fight over a CRD's conversion")
    assert (line["crd"], line["manager"]) == (shop.crd, "injector")
    assert shop.proxy.metric("conversion_contested", crd=shop.crd, manager="injector") == 1

    shop.api.patch(shop.path, {"metadata": {"annotations": {"injector.example/inject-ca": None}}}).ok()
    assert eventually(shop.listed) == {shop.home.namespace: "home"}


def test_after_release_the_crd_works_with_the_proxy_stopped(new_shop):
    shop, home = new_shop, new_shop.home
    service = {"namespace": home.namespace, "name": "backend", "port": BACKEND_PORT, "path": "/convert"}
    client = {"service": service, "caBundle": home.backend.identity.ca_bundle}
    own = {
        "strategy": "Webhook",
        "webhook": {"clientConfig": client, "conversionReviewVersions": ["v1beta1"]},
    }
    shop.start(conversion=own).route(home)
    taken = shop.conversion()
    assert taken != own
    applied_again = {"webhook": {"clientConfig": {"service": service}}}  # Manifests seldom have a caBundle.
    shop.api.patch(shop.path, {"spec": {"conversion": applied_again}}).ok()
    eventually(lambda: shop.conversion() == taken)
    shop.create(shop.team).ok()

    assert shop.release().stdout == f"{shop.crd}: released; its conversion strategy is Webhook\n"
    wait_for_reason(home, "Ready", "ConversionReleased")
    shop.proxy.terminate()
    released = shop.api.get(shop.path).ok()
    assert released["spec"] == shop.original["spec"]
    assert "annotations" not in released["metadata"]
    assert shop.listed() == {shop.team.namespace: "home"}
    assert shop.release().stdout.startswith(f"{shop.crd}: does not use the proxy")


def test_a_release_can_be_undone_as_the_status_says(shop):
    assert shop.release().returncode == 0
    assert shop.conversion() == {"strategy": "None"}
    message = wait_for_reason(shop.home, "Ready", "ConversionReleased")["Ready"]["message"]
    shop.plane.run(*message.partition("runs: ")[2].split())
    shop.home.wait_for()
    assert shop.conversion()["strategy"] == "Webhook"


def test_a_released_crd_is_not_taken_again_when_an_uninstall_deletes_the_guard(shop):
    assert shop.release().returncode == 0
    wait_for_reason(shop.home, "Ready", "ConversionReleased")
    shop.api.delete(GUARD).ok()
    try:
        message = wait_for_reason(shop.home, "Ready", "NotRegistered")["Ready"]["message"]
        assert "webhook-proxy-guard does not exist" in message
        assert shop.conversion() == {"strategy": "None"}
    finally:
        shop.plane.install()
    shop.home.wait_for()
    assert shop.conversion()["strategy"] == "Webhook"


def test_release_does_not_guess_what_was_there_before(shop):
    shop.api.patch(shop.path, {"metadata": {"annotations": None}}).ok()
    guard = shop.api.get(GUARD).ok()
    done = shop.release()
    assert done.returncode == 1
    assert "webhookproxy.dev/previous-conversion is missing" in done.stderr
    assert (shop.conversion()["strategy"], shop.api.get(GUARD).ok()) == ("Webhook", guard)


def test_the_default_keeps_converting_in_a_terminating_namespace(shop):
    shop.create(shop.team).ok()
    for tenant in (shop.home, shop.team):  # No controller runs here, so both stay Terminating.
        shop.api.delete(f"/api/v1/namespaces/{tenant.namespace}").ok()
    wait_for_reason(shop.team, "Ready", "Terminating")
    assert shop.listed() == {shop.team.namespace: "home"}


def store_a_gift(shop):
    """Only the team's converter knows `giftWrap`. Returns the order's path in v2."""
    shop.team.backend.behaviours["/convert"] = keeping_gifts("team", annotation="team/gift")
    shop.team.create(order(f"{shop.group}/v2", "gift", **GIFT)).ok()
    return shop.team.path("orders/gift", f"{shop.group}/v2")


def delete_the_route(shop):
    shop.api.delete(f"{shop.team.routes}/route").ok()


def hold_the_deleted_route(shop):
    path = f"{shop.team.routes}/route"
    shop.api.patch(path, {"metadata": {"finalizers": ["example.com/hold"]}}).ok()
    shop.api.delete(path).ok()
    wait_for_reason(shop.team, "Ready", "Terminating")


def store_an_invalid_spec(shop):
    port = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/backend/properties/service"
    loosen = [{"op": "remove", "path": f"{port}/properties/port/maximum"}]
    shop.api.patch(f"{CRDS}/webhookroutes.webhookproxy.dev", loosen, "application/json-patch+json").ok()
    shop.api.delete(GUARD).ok()
    invalid = {"spec": {"backend": {"service": {"port": 70000}}}}
    eventually(lambda: shop.api.patch(f"{shop.team.routes}/route", invalid).status == 200)
    shop.plane.install()
    wait_for_reason(shop.team, "Accepted", "InvalidSpec")


@pytest.mark.parametrize("fate", [delete_the_route, hold_the_deleted_route, store_an_invalid_spec])
def test_whatever_became_of_the_route_the_default_loses_nothing(shop, fate):
    gift, label = store_a_gift(shop), {"metadata": {"labels": {"a": "b"}}}
    fate(shop)
    eventually(lambda: shop.api.get(gift).status == 500)
    refused = shop.api.patch(gift, label)
    assert refused.status == 500, refused.text
    assert f"no converter in namespace {shop.team.namespace}" in refused.message
    assert "the default cannot stand in: it would lose" in refused.message
    shop.home.backend.behaviours["/convert"] = keeping_gifts("home", annotation="home/gift")
    shop.team.create(order(f"{shop.group}/v2", "plain", product="tea", count=3)).ok()

    shop.api.patch(f"{shop.team.routes}/route", {"metadata": {"finalizers": None}})
    shop.route(shop.team)
    assert shop.api.patch(gift, label).ok()["spec"] == GIFT


def test_a_namespace_finishes_deleting_though_the_default_would_lose_a_field(shop):
    gift = store_a_gift(shop)
    delete_the_route(shop)
    eventually(lambda: shop.api.get(gift).status == 500)
    namespace = f"/api/v1/namespaces/{shop.team.namespace}"
    with shop.plane.controller_manager("namespace"):
        shop.api.delete(namespace).ok()
        eventually(lambda: shop.api.get(namespace).status == 404, timeout=120)

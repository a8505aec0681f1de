"""Issuing over months, across replicas and through failures. The API server's part is tested end to end."""

import asyncio
import base64
import time
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from unittest import mock

import pytest

from proxy.certs import pki
from proxy.controllers import issuing as controller
from proxy.model import wire
from proxy.routing.route import Fault
from proxy.trust import backend_secret, overlap
from proxy.trust import issued as trust
from tests.support import manifests
from tests.support.clock import on_fake_clock, until
from tests.support.issued import NAME, identity_in, issued_earlier
from tests.support.memory_cluster import Answer, refusal
from tests.support.memory_install import installed

TEAM = "team-a"
BACKEND = {"service": {"name": "backend", "port": 443}, "issueCertificate": True}


class Scene:
    """It adds to the cluster what only Secrets need: creation by an apply, and deletion."""

    def __init__(self, cluster):
        self.cluster, self.refuse = cluster, lambda request: None
        cluster.intercept = self._intercept
        self.create_namespace()

    def create_namespace(self):
        self.cluster.put("namespaces", {"metadata": {"name": TEAM, "creationTimestamp": self._stamp()}})

    def store(self, secret):
        metadata = secret["metadata"] | {"creationTimestamp": self._stamp()}
        return self.cluster.put("secrets", secret | {"metadata": metadata})

    def route(self, where=TEAM, **service):
        self.cluster.route(where, backend=BACKEND | {"service": BACKEND["service"] | service})

    def share(self, consent):
        service = manifests.service(TEAM, port=443, clusterIP="127.0.0.1")
        service["metadata"]["annotations"] = {"webhookproxy.dev/allowed-namespaces": consent}
        self.cluster.put("services", service)

    @property
    def secret(self):
        return self.cluster.get("secrets", NAME, TEAM)

    @property
    def writes(self):
        return [each for each in self.cluster.writes("secrets") if "webhook-proxy-tls" not in str(each.body)]

    async def reaches(self, reason, namespace=TEAM):
        await until(lambda: self.cluster.reason(namespace) == reason)
        return self.cluster.readiness(namespace)["message"]

    async def ready(self, **settings):
        """A replica, once the route is enforced."""
        replica = self.cluster.start(**settings)
        self.route()
        await self.reaches("Ready")
        await until(lambda: replica.ready)
        return replica

    async def renewed(self, before, within=60):
        old = before["data"]["tls.key"]
        await until(lambda: self.secret and self.secret["data"]["tls.key"] != old, within)
        await asyncio.sleep(1)
        return self.secret

    async def _intercept(self, request):
        if request.resource != "secrets" or "webhook-proxy-tls" in str(request):
            return None
        if refused := self.refuse(request):
            return refused
        if request.method == "DELETE":
            self.cluster.delete("secrets", NAME, TEAM)
            return Answer({})
        if request.method == "PATCH" and "resourceVersion" not in request.body["metadata"]:
            return refusal(409) if self.secret else Answer(self.store(request.body))
        return None

    def _stamp(self):
        return f"{datetime.fromtimestamp(time.monotonic(), UTC):%Y-%m-%dT%H:%M:%SZ}"


@asynccontextmanager
async def scene():
    async with installed() as cluster:
        yield Scene(cluster)


def trusts(replica, secret, namespace=TEAM):
    endpoint = replica.table.resolve(replica.table.routes(namespace)["route"])
    pair = identity_in(secret).pair
    return not isinstance(endpoint, Fault) and not pki.serving_problem(pair, endpoint.ca, endpoint.hostname)


def shift_clock(monkeypatch, **ahead):
    calendar = SimpleNamespace(now=lambda zone: datetime.now(zone) + timedelta(**ahead))
    for module in (controller, trust):
        monkeypatch.setattr(module, "datetime", calendar)


def refusing_writes(request):
    return request.method != "GET" and refusal(403, "exceeded quota: secrets")


def refusing_lists(status):
    return lambda request: "fieldSelector" in request.query and refusal(status)


@on_fake_clock
async def test_one_replica_writes_once_and_all_trust_it_before_they_are_ready():
    async with scene() as it:
        leader = it.cluster.start()
        await until(lambda: leader.ready)
        follower = await it.ready()

        async def slowly(request, answer=it.cluster.intercept):
            await asyncio.sleep(5 if NAME in str(request.query) else 0)
            return await answer(request)

        it.cluster.intercept = slowly
        newcomer = it.cluster.start()
        await until(lambda: newcomer.ready)
        assert all(trusts(each, it.secret) for each in (leader, follower, newcomer))
        await asyncio.sleep(60)
        assert len(it.writes) == 1


@on_fake_clock
async def test_it_renews_on_the_day_and_a_new_replica_trusts_the_old_certificate(monkeypatch):
    origin, started = datetime.now(UTC), time.monotonic()
    calendar = SimpleNamespace(now=lambda _: origin + timedelta(seconds=time.monotonic() - started))
    for module in (controller, trust):
        monkeypatch.setattr(module, "datetime", calendar)
    async with scene() as it:
        old = it.store(issued_earlier(TEAM, days=120 - 100 / 86400))
        await it.ready()
        new = await it.renewed(old, within=200)
        assert 95 < it.writes[0].at - started < 130
        newcomer = it.cluster.start()
        await until(lambda: newcomer.ready)
        assert trusts(newcomer, old)
        assert trusts(newcomer, new)


@pytest.mark.parametrize("key", [None, "ca.crt", "tls.crt", "tls.key"])
@on_fake_clock
async def test_a_deleted_or_damaged_secret_is_issued_again_and_the_backend_stays_trusted(key):
    async with scene() as it:
        replica = await it.ready()
        served, it.refuse = it.secret, refusing_writes
        if key:
            it.cluster.put("secrets", served | {"data": served["data"] | {key: ""}})
        else:
            it.cluster.delete("secrets", NAME, TEAM)
        assert "exceeded quota" in await it.reaches("IssuingFailed")
        assert trusts(replica, served)

        it.refuse = lambda _: None
        await it.reaches("Ready")
        assert trusts(replica, served)
        assert trusts(replica, it.secret)


@on_fake_clock
async def test_a_ca_that_is_taken_out_of_a_whole_secret_is_revoked_for_good():
    async with scene() as it:
        replica = await it.ready()
        leaked, fresh = it.secret, it.store(issued_earlier(TEAM, days=0))
        await until(lambda: trusts(replica, fresh))
        assert not trusts(replica, leaked)
        it.cluster.delete("secrets", NAME, TEAM)
        await it.renewed(fresh)
        assert (trusts(replica, fresh), trusts(replica, leaked)) == (True, False)


@on_fake_clock
async def test_a_replica_whose_watch_is_behind_reads_the_secret_after_a_certificate_error():
    async with scene() as it:
        replica = await it.ready()
        old, new = it.secret, issued_earlier(TEAM, days=0)
        it.cluster.objects["secrets", TEAM, NAME] = new  # No watch hears of it.
        before, route = len(it.cluster.requests), replica.table.routes(TEAM)["route"]
        await asyncio.gather(*(replica.table.resolve_again(route) for _ in range(50)))
        assert trusts(replica, new)
        assert trusts(replica, old)
        assert [each.resource for each in it.cluster.requests[before:]].count("secrets") == 1


@pytest.mark.parametrize(("days", "reason"), [(200, "Ready"), (300, "IssuingFailed")])
@on_fake_clock
async def test_a_renewal_that_fails_shows_in_status_once_it_is_urgent(days, reason):
    async with scene() as it:
        old, it.refuse = it.store(issued_earlier(TEAM, days)), refusing_writes
        it.route()
        replica = it.cluster.start()
        await until(lambda: len(it.writes) > 8)
        assert it.cluster.reason(TEAM) == reason
        assert trusts(replica, old)


@on_fake_clock
async def test_a_refusal_that_quotes_the_key_puts_it_in_no_status_and_no_log(caplog):
    def quoting(request):
        if request.method == "GET":
            return None
        key = request.body["data"]["tls.key"]
        pem = base64.b64decode(key).decode()
        quoted.extend([key[:64], pem.splitlines()[1]])
        return refusal(403, f"a policy forbids {key}, which is {pem}")

    async with scene() as it:
        quoted, it.refuse = [], quoting
        it.route()
        it.cluster.start()
        shown = await it.reaches("IssuingFailed") + str([vars(each) for each in caplog.records])
        assert shown.count("a policy forbids") > 1
        assert not [each for each in quoted if each in shown]


@on_fake_clock
async def test_something_that_deletes_each_secret_slows_the_writes_and_is_reported():
    async with scene() as it:
        await it.ready()
        reasons = set()
        for _ in range(600):
            if it.secret:
                it.cluster.delete("secrets", NAME, TEAM)
            await asyncio.sleep(0.1)
            reasons.add(it.cluster.reason(TEAM))
        assert "SecretContested" in reasons
        assert len(it.writes) <= (200 + 60 * 5) / controller.WRITE_COST + 2  # The budget of a minute.
        await it.reaches("Ready")


@on_fake_clock
async def test_the_secret_outlasts_a_route_that_is_suspended_or_replaced_but_not_the_last_one():
    async with scene() as it:
        await it.ready()
        first, route = it.secret, it.cluster.get("webhookroutes", "route", TEAM)
        it.cluster.put("webhookroutes", route | {"spec": route["spec"] | {"suspend": True}})
        await asyncio.sleep(30)
        it.cluster.delete("webhookroutes", "route", TEAM)
        await asyncio.sleep(2)
        it.route()
        await asyncio.sleep(30)
        assert it.secret == first
        it.cluster.route(TEAM)  # With a caBundle.
        await until(lambda: not it.secret)


@pytest.mark.parametrize("is_new_namespace", [False, True])
@on_fake_clock
async def test_a_route_that_comes_back_trusts_the_old_backend_unless_its_namespace_is_new(is_new_namespace):
    async with scene() as it:
        replica = await it.ready()
        old = it.secret
        it.cluster.delete("webhookroutes", "route", TEAM)
        await until(lambda: not it.secret)
        if is_new_namespace:
            it.create_namespace()
        it.route()
        await it.renewed(old)
        assert trusts(replica, old) != is_new_namespace


@on_fake_clock
async def test_a_new_leader_deletes_what_lost_its_route_meanwhile_unless_a_route_cannot_be_read():
    async with scene() as it:
        it.store(issued_earlier(TEAM, days=1))
        it.cluster.route(TEAM, backend=BACKEND | {"service": 7})
        it.cluster.start()
        await it.reaches("InvalidSpec")
        await asyncio.sleep(60)
        assert it.secret
        it.cluster.replicas.pop().task.cancel()
        it.cluster.delete("webhookroutes", "route", TEAM)
        it.cluster.start()
        await until(lambda: not it.secret)


@on_fake_clock
async def test_a_restored_secret_waits_an_hour_for_its_route(monkeypatch):
    async with scene() as it:
        restored = issued_earlier(TEAM, days=1)
        restored["metadata"]["creationTimestamp"] = wire.timestamp()
        it.cluster.put("secrets", restored)
        it.cluster.start()
        await asyncio.sleep(120)
        assert it.secret
        shift_clock(monkeypatch, hours=1)
        await until(lambda: not it.secret, within=120)


@on_fake_clock
async def test_a_secret_that_was_read_by_a_wrong_clock_is_read_again(monkeypatch):
    async with scene() as it:
        served, it.refuse = it.store(issued_earlier(TEAM, days=1)), refusing_writes
        shift_clock(monkeypatch, days=400)
        it.route()
        it.cluster.start()
        await it.reaches("IssuingFailed")
        shift_clock(monkeypatch, days=0)
        await it.reaches("Ready")
        assert it.secret == served


@on_fake_clock
async def test_a_copy_that_no_route_needs_is_left_alone():
    async with scene() as it:
        copy = issued_earlier("other", days=0)
        copy["metadata"]["namespace"] = TEAM
        stored = it.store(copy)
        it.cluster.start()
        await asyncio.sleep(60)
        assert it.secret == stored


@on_fake_clock
async def test_the_administrators_labels_and_annotations_come_and_go_and_the_key_stays():
    async with scene() as it:
        await it.ready(backend_secret_labels={"a": "1"}, backend_secret_annotations={"b": "2"})
        first = it.secret
        assert (first["metadata"]["labels"]["a"], first["metadata"]["annotations"]["b"]) == ("1", "2")
        for labels in ({"c": "3"}, {}):
            it.cluster.replicas.pop().task.cancel()
            it.cluster.start(backend_secret_labels=labels)
            await asyncio.sleep(60)
            assert (
                it.secret["metadata"]["labels"] == {"app.kubernetes.io/managed-by": "webhook-proxy"} | labels
            )
        assert it.secret["metadata"]["annotations"] == {backend_secret.ISSUED_FOR: TEAM}
        assert (it.secret["data"], len(it.writes)) == (first["data"], 3)


@on_fake_clock
async def test_a_shared_backend_has_a_secret_only_while_there_is_both_consent_and_a_route():
    async with scene() as it:
        it.share("dev")
        it.route("stranger", namespace=TEAM)
        replica = it.cluster.start()
        await it.reaches("BackendNotPermitted", "stranger")
        await asyncio.sleep(30)
        assert it.writes == []

        it.route("dev", namespace=TEAM)
        await it.reaches("Ready", "dev")
        assert [each.body["metadata"]["namespace"] for each in it.writes] == [TEAM]
        assert (trusts(replica, it.secret, "dev"), trusts(replica, it.secret, "stranger")) == (True, False)
        it.share("")
        await until(lambda: not it.secret)


@on_fake_clock
async def test_a_route_that_policy_forbids_to_share_gets_no_secret_and_says_why():
    async with scene() as it:
        it.share("*")
        it.cluster.put("namespaces", {"metadata": {"name": "dev"}})
        policy = {"metadata": {"name": "strict"}, "spec": {"sharedBackends": "Forbidden"}}
        it.cluster.served["webhookproxy.dev"] = {"v1alpha1": ["webhookroutepolicies"]}
        it.cluster.put("webhookroutepolicies", policy)
        it.route("dev", namespace=TEAM)
        it.cluster.start()
        await it.reaches("SharedBackendForbidden", "dev")
        assert it.writes == []


@on_fake_clock
async def test_nothing_is_issued_in_the_proxys_own_namespace():
    async with scene() as it:
        service = manifests.service("webhook-proxy", port=443, clusterIP="127.0.0.1")
        service["metadata"]["annotations"] = {"webhookproxy.dev/allowed-namespaces": "*"}
        it.cluster.put("services", service)
        it.route(TEAM, namespace="webhook-proxy")
        it.cluster.start()
        assert "own namespace" in await it.reaches("IssuingDisabled")
        assert it.writes == []


@on_fake_clock
async def test_with_issuing_off_no_secret_is_read_trusted_or_exempt():
    async with scene() as it:
        old = it.store(issued_earlier(TEAM, days=200))
        it.route()
        replica = it.cluster.start(no_backend_certificates=True)
        assert "--no-backend-certificates" in await it.reaches("IssuingDisabled")
        await until(lambda: replica.ready)
        assert (trusts(replica, old), replica.table.issuer) == (False, None)
        assert not [each for each in it.cluster.requests if each.resource == "secrets" and NAME in str(each)]


@pytest.mark.parametrize(("status", "reason"), [(403, "IssuingForbidden"), (500, "CANotRead")])
@on_fake_clock
async def test_other_routes_work_while_the_secrets_cannot_be_listed_and_no_restart_is_needed(status, reason):
    async with scene() as it:
        it.refuse = refusing_lists(status)
        it.route()
        it.cluster.route("other")
        replica = it.cluster.start()
        await it.reaches(reason)
        await it.reaches("Ready", "other")
        await until(lambda: replica.ready)
        it.refuse = lambda _: None
        await it.reaches("Ready")


@on_fake_clock
async def test_a_namespace_that_is_being_deleted_gets_no_new_secret():
    async with scene() as it:
        await it.ready()
        it.cluster.put(
            "namespaces", {"metadata": {"name": TEAM, "deletionTimestamp": "2026-01-02T03:04:05Z"}}
        )
        await it.reaches("Terminating")
        it.cluster.delete("secrets", NAME, TEAM)
        await asyncio.sleep(30)
        assert len(it.writes) == 1


@on_fake_clock
async def test_the_certificate_is_read_again_only_when_it_changes():
    async with scene() as it:
        replica = await it.ready()
        with mock.patch.object(backend_secret, "read", wraps=backend_secret.read) as read:
            for number in range(10):
                metadata = it.secret["metadata"] | {"labels": {"edit": str(number)}}
                it.cluster.put("secrets", it.secret | {"metadata": metadata})
                await asyncio.sleep(1)
            assert read.call_count == 0
            fresh = it.store(issued_earlier(TEAM, days=0))
            await until(lambda: trusts(replica, fresh))
            assert read.call_count == 1


@on_fake_clock
async def test_a_namespace_in_debt_has_only_the_last_of_its_secrets_read():
    async with scene() as it:
        replica = await it.ready()
        secrets = [issued_earlier(TEAM, days=0) for _ in range(10)]
        replica.budgets.of(TEAM).loop.charge(2)
        with mock.patch.object(backend_secret, "read", wraps=backend_secret.read) as read:
            for each in secrets:
                it.store(each)
            assert await until(lambda: trusts(replica, secrets[-1])) > 3
            assert read.call_count == 1


@on_fake_clock
async def test_the_cas_of_a_secret_that_lost_its_route_are_forgotten_after_a_day(monkeypatch):
    monkeypatch.setattr(overlap, "ISSUED_SECONDS", 100)
    async with scene() as it:
        replica = await it.ready()
        old, expiry = it.secret, asyncio.create_task(overlap.Overlap(replica.table).run())
        it.cluster.delete("webhookroutes", "route", TEAM)
        assert await until(lambda: not replica.table.tenants[TEAM].trust, within=200) > 100
        it.route()
        await it.renewed(old)
        assert not trusts(replica, old)
        expiry.cancel()

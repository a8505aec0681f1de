"""The dispatchers inside the test's own process, on route files."""

import asyncio
import json
import time
from typing import NamedTuple

import yaml

from proxy.backend.pool import Pool
from proxy.budgets.budget import MAX_TOTAL_BUFFERED_BYTES, Budget, Budgets, Claim, Commons
from proxy.cel.workers import Workers
from proxy.dispatch.admission import Admission
from proxy.dispatch.backends import Backends
from proxy.dispatch.conditions import MatchConditions
from proxy.dispatch.context import RequestContext
from proxy.dispatch.conversion import Conversion
from proxy.dispatch.recovery import SelfRecovery
from proxy.model.admission import Review
from proxy.routing.policy import Limits, Policy
from proxy.routing.table import RouteTable
from proxy.sources.files import FileSource
from proxy.telemetry.metrics import Metrics
from tests.support.certificates import identity
from tests.support.manifests import route, service
from tests.support.site import review

CONTROLLER = "system:serviceaccount:kube-system:replicaset-controller"


def context(seconds=60):
    return RequestContext(time.monotonic() + seconds)


def limited(**limits):
    """The settings of a namespace with these limits."""
    return Policy(limits=Limits(**limits)).for_namespace("team")


def new_claim(**limits):
    """On a budget of its own."""
    return Claim(Budget(limited(**limits), Commons()), time.monotonic() + 60)


def routed(namespace, name="main", **lists):
    """A route and its Service, for a test in which `Network` stands in for the backend."""
    backend = {"service": {"name": "backend"}, "caBundle": identity("backend").ca_bundle}
    return [route(namespace, name, backend, **lists), service(namespace, port=443, clusterIP="127.0.0.1")]


async def settled():
    """Until whatever can go on without a timer or a socket has."""
    for _ in range(200):
        await asyncio.sleep(0)


class Posted(NamedTuple):
    path: str
    body: bytes
    seconds: float
    outcome: asyncio.Future

    def answer(self, **response):
        sent = json.loads(self.body)
        answer = sent | {"request": None, "response": {"uid": sent["request"]["uid"], **response}}
        self.outcome.set_result(json.dumps(answer).encode())

    def time_out(self):
        self.outcome.set_exception(TimeoutError)


class Network:
    """Stands in for every connection. A call waits until the test answers it or times it out."""

    def __init__(self, monkeypatch):
        self.posted = []

        async def post(_, head, body, deadline, *__):
            path = head.split()[1].partition(b"?")[0].decode()
            self.posted.append(Posted(path, body, deadline - time.monotonic(), asyncio.Future()))
            return await self.posted[-1].outcome

        monkeypatch.setattr(Pool, "post", post)

    @property
    def waiting(self):
        return [each for each in self.posted if not each.outcome.done()]


class Dispatch:
    """Nothing runs in the background unless the test starts `backends.run` or `conditions.run`."""

    def __init__(self, directory, objects, policy=None, breakers=True, max_bytes=MAX_TOTAL_BUFFERED_BYTES):
        (directory / "routes.yaml").write_text(yaml.safe_dump_all(objects))
        self.table, self.calls, self.failures = RouteTable(policy or Policy()), [], []
        files = FileSource(directory / "routes.yaml", self.table, Metrics())
        self.budgets, self.backends = Budgets(self.table.policy, max_bytes), Backends(self.table, breakers)
        self.conditions = MatchConditions(self.table, self.budgets, Workers(1))
        self.observe = self._record
        parts = (self.table, self.budgets, self.backends)
        self.admission = Admission(*parts, self.conditions, SelfRecovery(self.table), self._observe)
        self.conversion = Conversion(*parts, self._observe, files.versions_of)

    async def validate(self, received, context):
        return await self.admission.review("validating", received, context)

    async def mutate(self, received, context):
        return await self.admission.review("mutating", received, context)

    async def start(self, type_="validate", namespace="team", obj=None, count=1, seconds=29.5, user="alice"):
        """Tasks for that many reviews, which have gone as far as they can. Each gives the Response."""

        async def judged():
            body = json.dumps(
                review(
                    namespace,
                    obj,
                    userInfo={"username": user},
                )
            ).encode()
            return (await getattr(self, type_)(Review(body), context(seconds))).response()

        tasks = [asyncio.create_task(judged()) for _ in range(count)]
        await settled()
        return tasks

    def _observe(self, call):
        self.observe(call)

    def _record(self, call):
        self.calls.append(call._replace(request=None))  # Which would keep the review.
        if call.cause:
            self.failures.append(call.cause.message)

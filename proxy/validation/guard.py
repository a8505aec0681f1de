"""The webhook on WebhookRoutes themselves, and on policies.

A webhook sees, vetoes and rewrites other people's writes. So, as with RBAC's own escalation check, a
route's author must already hold those rights.

A namespace's routes are checked one at a time. So each is paid for before the next begins, and routes that
are submitted together cannot outrun the namespace's quota.

The CRDs keep unknown fields, so that a rollback erases none. It is therefore the guard that refuses a typo,
and that is all that it does for a policy.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from itertools import groupby
from typing import NamedTuple
from weakref import WeakValueDictionary

from cachetools import TTLCache
from msgspec import Raw
from pydantic import ValidationError

from proxy.budgets.budget import Budgets
from proxy.budgets.errors import BusyError, LimitError
from proxy.dispatch.conditions import MatchConditions
from proxy.dispatch.context import RequestContext
from proxy.dispatch.verdict import Verdict, internal_error, unreviewed
from proxy.kube.api import APIError
from proxy.model import canary, names, wire
from proxy.model.admission import Cause, Details, Request, Review, Status, User
from proxy.model.discovery import Discovery
from proxy.model.objects import Metadata, Object
from proxy.model.policy import PolicySpec
from proxy.model.route import RouteSpec
from proxy.model.schema import UNKNOWN_FIELD, Lapse, M, Problem, problems_of, read_known
from proxy.routing.exclusions import ROUTES
from proxy.routing.offload import LARGE_JSON_BYTES, offload
from proxy.routing.policy import Policy
from proxy.routing.route import Route, compile_route
from proxy.routing.table import RouteTable
from proxy.validation import checks
from proxy.validation.access import AccessReviews
from proxy.validation.quota import Usage, excess
from proxy.validation.rights import Right, TooManyRightsError, owner_rights, rights_of

_MAX_LISTED = 64  # Problems or missing rights in one message.
# An admitted route is stored, and reaches the table, within this time. Until then it counts as if it had.
_IN_TRANSIT_SECONDS = 5


class _Submitted(Object):
    spec: object = None

    @classmethod
    def read(cls, document: Raw) -> "_Submitted":
        """An unknown field can nest to any depth, and specs are compared, so it is folded."""
        return wire.read(cls, wire.fold(bytes(document)))


class _DeniedError(Exception):
    def __init__(self, status: Status) -> None:
        self.status = status


class _Examined(NamedTuple):
    user: User
    route: Route
    rights: list[Right]
    unmatched: dict[str, Problem]  # Resources in its rules that match nothing, by reason.


class Guard:
    def __init__(
        self,
        table: RouteTable,
        budgets: Budgets,
        access: AccessReviews,
        conditions: MatchConditions,
        namespace: str,
    ) -> None:
        self._namespace = namespace  # The proxy's own.
        self._table, self._budgets, self._access, self._conditions = table, budgets, access, conditions
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._in_transit: TTLCache[tuple[str, str], Usage] = TTLCache(1024, _IN_TRANSIT_SECONDS)

    async def run(self) -> None:
        with self._table.listening(self._note_arrivals):
            await asyncio.Future()

    def _note_arrivals(self, namespace: str) -> None:
        """A route that has arrived is no longer on its way, so deleting it makes room at once."""
        for name, route in self._table.routes(namespace).items():
            if (used := self._in_transit.get((namespace, name))) and used == Usage.of(route):
                self._in_transit.pop((namespace, name), None)

    async def judge(self, review: Review, context: RequestContext) -> Verdict:
        verdict = Verdict()
        if canary.is_canary(review.request, self._namespace):
            verdict.outcome = canary.REVIEW_OUTCOME
            verdict.warn(canary.REPLY)
            return verdict
        namespace, seconds = review.request.namespace, context.deadline - time.monotonic()
        try:
            async with asyncio.timeout(seconds), self._turn(namespace, seconds / 2):
                await self._budgets.of(namespace).loop.measure(self._check(review.request, verdict))
        except _DeniedError as error:
            verdict.refuse(error.status)
        except wire.MalformedError as error:
            verdict.refuse(Status("Failure", 400, "BadRequest", f"the review cannot be read: {error}"))
        except (BusyError, LimitError) as error:
            outcome = "throttled" if isinstance(error, BusyError) else "denied"
            verdict.refuse(unreviewed("the route could not be checked", error), outcome)
        except (APIError, TimeoutError) as error:
            cause = str(error) or "it took too long"
            verdict.refuse(internal_error(f"the route could not be checked, so try again: {cause}"), "error")
        return verdict

    @asynccontextmanager
    async def _turn(self, namespace: str, seconds: float) -> AsyncIterator[None]:
        """Wait for the namespace's earlier routes, and until it is out of debt."""
        async with AsyncExitStack() as stack:
            try:
                async with asyncio.timeout(seconds):
                    await stack.enter_async_context(self._locks.setdefault(namespace, asyncio.Lock()))
                    await self._budgets.of(namespace).loop.wait()
            except TimeoutError:
                raise BusyError(f"namespace {namespace} has used up its share of the proxy") from None
            yield

    async def _check(self, request: Request, verdict: Verdict) -> None:
        examined = await offload(
            partial(_examine, request, self._table.policy.only(request.namespace), self._table.discovery),
            if_=len(request.object) + len(request.old_object) > LARGE_JSON_BYTES,
            charge=self._budgets.of(request.namespace).loop.charge,
        )
        if examined is None:
            return
        user, route, rights, unmatched = examined
        self._check_quota(route)
        if missing := await self._access.missing(user, request.namespace, rights):
            raise _refusal(403, "Forbidden", _lacking(user, route, missing, self._table.discovery))
        problems, stored = (
            await self._conditions.problems(route),
            self._table.routes(request.namespace).get(request.name),
        )
        # As in Kubernetes, a condition that is already stored does not keep the route from being edited.
        kept, submitted = set(stored.expressions().values() if stored else ()), route.expressions()
        if new := [
            each for each in problems if not (isinstance(each, Lapse) and submitted[each.field] in kept)
        ]:
            raise _invalid(request.name, new)
        if not request.dry_run:
            self._in_transit[request.namespace, route.metadata.name] = Usage.of(route)
        for reason, problem in unmatched.items():
            # An unknown resource's CRD may be in the same `kubectl apply`, so only a likely slip is named.
            if reason != checks.UNKNOWN_RESOURCE or isinstance(problem, checks.Misspelling):
                verdict.warn(str(problem))
        if (gap := checks.debugging_gap(route)) and not (stored and checks.debugging_gap(stored)):
            verdict.warn(str(gap))
        for problem in problems + checks.policy_warnings(route, self._table.policy):
            verdict.warn(str(problem))

    def _check_quota(self, route: Route) -> None:
        namespace, name = route.metadata.namespace, route.metadata.name
        policy = self._table.policy.for_namespace(namespace)
        usage = {each: Usage.of(stored) for each, stored in self._table.routes(namespace).items()}
        with self._in_transit.timer:  # Holds the clock still, so that nothing expires under the loop.
            usage |= {each: used for (home, each), used in self._in_transit.items() if home == namespace}
        before = usage.pop(name, Usage())
        if problem := excess(namespace, usage.values(), before, Usage.of(route), policy):
            raise _refusal(403, "Forbidden", problem.message)


def _examine(request: Request, policy: Policy, discovery: Discovery) -> _Examined | None:
    """The checks that need neither the API server nor a worker. None if the write needs no check."""
    if (request.resource.group, request.resource.resource) == (names.GROUP, names.POLICY_PLURAL):
        _spec_of(request, PolicySpec, names.POLICY_KIND)
        return None
    if _only_suspends(request):
        return None
    user, route = _read(request)
    if forbidden := checks.policy_problems(route, policy):
        raise _refusal(403, "Forbidden", str(forbidden[0]))
    try:
        rights = rights_of(route, policy, discovery)  # First, because it bounds the work that follows.
    except TooManyRightsError as error:
        raise _invalid(route.metadata.name, [Problem("spec", str(error))]) from None
    if problems := checks.bundle_problems(route) + checks.reach_problems(route, policy, discovery):
        raise _invalid(route.metadata.name, problems)
    return _Examined(user, route, rights, checks.resource_problems(route, policy, discovery))


def _only_suspends(request: Request) -> bool:
    """Whoever may update a route may suspend it, even if the guard would no longer accept its spec."""
    try:
        new = _Submitted.read(request.object).spec
        if not (isinstance(new, dict) and new.get("suspend") is True and request.operation == "UPDATE"):
            return False
        old = _Submitted.read(request.old_object).spec
    except wire.MalformedError:
        return False
    return isinstance(old, dict) and new == old | {"suspend": True}


def _read(request: Request) -> tuple[User, Route]:
    if (request.resource.group, request.resource.resource) != ROUTES or not request.namespace:
        raise _refusal(400, "BadRequest", "the guard reviews only WebhookRoutes and policies")
    name, spec = _spec_of(request, RouteSpec, names.KIND)
    return wire.read(User, request.user_info), compile_route(Metadata(name, request.namespace), spec)


def _spec_of(request: Request, model: type[M], kind: str) -> tuple[str, M]:
    """The name and the spec. An unknown field may stay as it is stored, and nobody may add or change one."""
    submitted, stored = _Submitted.read(request.object), dict[str, object]()
    name = submitted.metadata.name
    try:
        spec, unknown = read_known(model, submitted.spec)
    except ValidationError as error:
        raise _invalid(name, problems_of(error, "spec"), kind) from None
    if unknown and request.operation == "UPDATE":
        with suppress(ValidationError):
            _, stored = read_known(model, _Submitted.read(request.old_object).spec)
    if new := [path for path, value in unknown.items() if stored.get(path) != value]:
        raise _invalid(name, [Problem(path, UNKNOWN_FIELD) for path in new], kind)
    return name, spec


def _lacking(user: User, route: Route, missing: list[Right], discovery: Discovery) -> str:
    """Nobody holds a right on a misspelt resource, and asking for it would not help."""
    unserved = ""
    if right := next((each for each in missing if not _is_served(each, discovery)), None):
        pattern = f"{right.resource}/{right.subresource}".removesuffix("/")
        unserved = f'there is no such resource as {pattern} in apiGroups ["{right.group}"]'
        if meant := checks.correction((right.group,), pattern, discovery):
            return f"{unserved}; {meant}"
        unserved += "; correct the rule, or install its CRD. Also, "
    lines = [
        f"{target}: {', '.join(right.verb for right in rights)}"
        for target, rights in groupby(missing, lambda right: right.target)
    ]
    if len(lines) > _MAX_LISTED:
        lines[_MAX_LISTED:] = [f"and {len(lines) - _MAX_LISTED} more"]
    wildcard = any(right.subresource == names.ANY for right in missing)
    hint = " (RBAC grants every subresource only with the resource *)" if wildcard else ""
    if not set(missing).isdisjoint(right for hook in route.hooks for right in owner_rights(hook)):
        hint += " (a mutating webhook needs delete, since an ownerReference can have an object deleted)"
    namespace = route.metadata.namespace
    return (
        f'{unserved}user "{user.username}" lacks rights in namespace "{namespace}" that the route would '
        f"exercise over others' writes; narrow its rules{hint}, or ask for these: {'; '.join(lines)}"
    )


def _is_served(right: Right, discovery: Discovery) -> bool:
    found = discovery.find((right.group,), (names.ANY,), right.resource)
    return any(right.subresource in ("", names.ANY, *each.subresources) for each in found)


def _invalid(name: str, problems: list[Problem], kind: str = names.KIND) -> _DeniedError:
    shown = problems[:_MAX_LISTED]
    causes: list[Cause | None] = [Cause("FieldValueInvalid", each.message, each.field) for each in shown]
    details = Details(name, names.GROUP, kind, causes=causes)
    return _DeniedError(Status("Failure", 422, "Invalid", "; ".join(map(str, shown)), details))


def _refusal(code: int, reason: str, message: str) -> _DeniedError:
    return _DeniedError(Status("Failure", code, reason, message))

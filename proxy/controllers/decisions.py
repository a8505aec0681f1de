"""What a call means to the route's owner: the reasons of its Events, and their messages.

More people read Events than Secrets. So a message names the object and quotes nothing of it, and it has the
backend's own words only if the route asks for them.
"""

from contextlib import suppress
from itertools import accumulate

from msgspec import Struct, field

from proxy.model import admission, wire
from proxy.telemetry.calls import Call

CALL_FAILED = "CallFailed"
DENIED = "Denied"
FAILED_OPEN = "FailedOpen"
SLOW_CALL = "SlowCall"
WOULD_DENY = "WouldDeny"
WOULD_PATCH = "WouldPatch"

# Kubernetes' objective for a whole write is one second. Half a timeout is slow too, if that is less.
SLOW_SECONDS = 1
# A message has 1,024 bytes. Paths may take half, which leaves room for the user's name and the object's.
_MAX_NAME, _PATH_BYTES = 253, 512

_BY_OUTCOME = {
    "denied": (DENIED,),
    "would_deny": (WOULD_DENY,),
    "would_patch": (WOULD_PATCH,),
    "failed_open": (FAILED_OPEN,),
}


class _User(Struct):
    username: str = ""


class _Metadata(Struct, rename="camel"):
    name: str = ""
    generate_name: str = ""


class _Named(Struct):
    metadata: _Metadata = field(default_factory=_Metadata)


def reasons(call: Call) -> tuple[str, ...]:
    """This runs for every call, and most have no reason for an Event."""
    if not isinstance(call.request, admission.Request):
        return (CALL_FAILED,) if call.cause else ()
    if call.request.dry_run:
        return ()
    found: tuple[str, ...] = _BY_OUTCOME.get(call.outcome, ())
    if call.cause:
        return (CALL_FAILED, *found)
    if call.seconds and (call.seconds > SLOW_SECONDS or call.seconds * 2 > call.hook.timeout):
        return (*found, SLOW_CALL)
    return found


def message(call: Call, reason: str) -> str:
    webhook = f'{call.hook.type} webhook "{call.hook.name}"'
    cause = call.cause.message if call.cause else ""
    if reason == CALL_FAILED:
        return f"{webhook}: {cause}"
    assert isinstance(call.request, admission.Request)
    write = _write(call.request)
    if reason == FAILED_OPEN:
        return f"{webhook} failed, so {write} went on without it: {cause}"
    if reason == SLOW_CALL:
        return f"{webhook} took {call.seconds:.1f} s of its {call.hook.timeout} s for {write}"
    if reason == WOULD_PATCH:
        return f"{webhook} would patch {write}: {_paths(call)}"
    words = f": {call.message}" if call.hook.route.report_messages else ""
    return f"{webhook} {'denied' if reason == DENIED else 'would deny'} {write}{words}"


def _paths(call: Call) -> str:
    """As many as fit, and how many more there are."""
    ends = accumulate(len(path.encode(errors="replace")) + 2 for path in call.paths)
    count = max(1, sum(end <= _PATH_BYTES for end in ends))
    more = len(call.paths[count:]) + call.more_paths
    return ", ".join(call.paths[:count]) + (f" and {more} more" if more else "")


def _write(request: admission.Request) -> str:
    """Such as `UPDATE of deployments.apps/scale "web" by alice`."""
    asked = request.request_resource or request.resource
    resource = ".".join(filter(None, (asked.resource, asked.group)))
    resource = "/".join(filter(None, (resource, request.sub_resource)))
    name, user = request.name or _name_in(request), "an unknown user"
    with suppress(wire.MalformedError):
        user = wire.read(_User, request.user_info).username or user
    return f'{request.operation} of {resource} "{name[:_MAX_NAME]}" by {user[:_MAX_NAME]}'


def _name_in(request: admission.Request) -> str:
    """A request has no name before one is generated, or when a whole collection is deleted."""
    for raw in (request.object, request.old_object):
        with suppress(wire.MalformedError):
            metadata = wire.read(_Named, raw).metadata
            return metadata.name or f"{metadata.generate_name}*"
    return ""

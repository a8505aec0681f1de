"""All that a user, an auditor and a backend can see of one action."""

import json
import re
from dataclasses import dataclass

from tests.support.waiting import eventually

# These differ between any two requests.
_VOLATILE = re.compile(r'"(uid|resourceVersion|time|\w+Timestamp|lastTransitionTime)": "[^"]+"')
_WEBHOOK_PREFIX = re.compile(r"[a-z]\.example\.com/|[^/]*webhookproxy\.dev/")
_HEADERS = ("Host", "Content-Type", "Accept")


@dataclass
class Observation:
    status: int
    answer: dict  # Without the message, which names the route.
    warnings: list
    stored: dict | None
    calls: list
    audited: list | None
    message: str
    path: str

    def comparable(self):
        return {key: value for key, value in vars(self).items() if key not in ("message", "path")}

    def check(self, expect):
        assert self.status == expect.status, self.message
        assert "".join(call["path"][1:] for call in self.calls) == expect.calls
        assert self.warnings == sorted(expect.warnings)
        assert expect.says in self.message
        assert expect.audited is None or list(map(tuple, self.audited)) == expect.audited
        # As text, because Python takes 1, 1.0 and true for equal.
        found = {path: _at(self.stored, path) for path in expect.stored}
        assert json.dumps(found, sort_keys=True) == json.dumps(expect.stored, sort_keys=True)
        if expect.versions is not None:
            versions = [call["review"]["request"]["resource"]["version"] for call in self.calls]
            assert versions == expect.versions.split()


def observe(tenant, case):
    response, path = case.action(tenant)
    stored = tenant.api.get(path)
    assert stored.status in (200, 404), stored.text

    def neutral(value):
        return json.loads(_VOLATILE.sub(r'"\1": "set"', json.dumps(value).replace(tenant.namespace, "team")))

    return Observation(
        response.status,
        neutral(_without_message(response.json)),
        sorted(neutral(response.warnings)),  # Validating webhooks answer in any order.
        neutral(stored.json) if stored.status == 200 else None,
        neutral(_calls(tenant.backend, case)),
        None if case.native.audited is None else neutral(_audited(tenant.plane, response)),
        response.message,
        path,
    )


def _without_message(answer):
    if answer.get("status") == "Failure":
        del answer["message"]
        if answer.get("reason") in ("InternalError", None) and answer["code"] == 500:
            answer.pop("details", None)  # They only repeat the message.
    return answer


def _calls(backend, case):
    """In the order of arrival, except among validating webhooks, which are called at the same time."""
    calls = [call for call in backend.calls if not _is_about_a_service(call)]
    validating = [
        position
        for position, call in enumerate(calls)
        if case.hooks[ord(call.path[1]) - ord("a")].type == "validating"
    ]
    for position, call in zip(validating, sorted((calls[p] for p in validating), key=_path), strict=True):
        calls[position] = call
    return [
        {
            "path": call.path,
            "query": call.query,
            "headers": {name: call.headers[name] for name in _HEADERS},
            "review": call.review,
        }
        for call in calls
    ]


def _is_about_a_service(call):
    """The API server sometimes writes an Event about a new Service, which a wildcard rule then gets."""
    return (call.review["request"]["object"] or {}).get("involvedObject", {}).get("kind") == "Service"


def _path(call):
    return call.path


def _audited(plane, response):
    audit_id = response.headers["Audit-Id"]
    (event,) = eventually(lambda: [each for each in plane.audit_events() if each["auditID"] == audit_id])
    return sorted(
        (key.partition("/")[2], value)
        for key, value in event.get("annotations", {}).items()
        if _WEBHOOK_PREFIX.match(key)
    )


def _at(value, path):
    """The value at a dotted path, where "" is the whole, or "absent"."""
    for key in filter(None, path.split(".")):
        if isinstance(value, list):
            value = dict(zip(map(str, range(len(value))), value, strict=True))
        if not isinstance(value, dict) or key not in value:
            return "absent"
        value = value[key]
    return value

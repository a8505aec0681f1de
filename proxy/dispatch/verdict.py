"""One answer to the API server, gathered from any number of webhooks."""

import base64
import math
from itertools import count, islice

import msgspec

from proxy.budgets.errors import BusyError
from proxy.dispatch.errors import (
    ConditionError,
    ConditionLimitError,
    NoAnswer,
    TooLargeError,
    ValidationError,
)
from proxy.model import names
from proxy.model.admission import JSON_PATCH, Cause, Details, Request, Response, Status
from proxy.routing.route import Hook

# The API server shows a client 4,096 characters of warnings, and logs each annotation that it drops.
MAX_WARNINGS = 256
MAX_ANNOTATIONS = 256
# Nobody reads more of a denial's causes, and a megabyte of empty ones takes thirty once decoded.
MAX_CAUSES = 1024
_CODES = {"Unauthorized": 401, "Forbidden": 403, "RequestEntityTooLarge": 413, "Invalid": 422}
# Clients try ten times, so this lets them outlast a debt of minutes.
_MAX_RETRY_SECONDS = 30


class Verdict:
    __slots__ = ("_annotations", "_refusals", "_throttled", "_warnings", "outcome", "patch")

    def __init__(self) -> None:
        self.outcome = "allowed"
        self.patch: bytes | None = None
        self._refusals: list[Status] = []
        self._throttled: Status | None = None
        self._warnings: list[str | None] = []
        self._annotations: dict[str, str | None] = {}

    @property
    def allowed(self) -> bool:
        return not (self._refusals or self._throttled)

    @property
    def is_throttled(self) -> bool:
        return self._throttled is not None

    def refuse(self, status: Status, outcome: str = "denied") -> None:
        """A refusal that is final goes before `throttled`, since sending the write again would not help."""
        if not self._refusals:
            self.outcome = outcome
        if outcome == "throttled":
            self._throttled = self._throttled or status
        else:
            self._refusals.append(status)

    def forget_refusals(self) -> None:
        """Make a verdict that is both denied and throttled a plain 429, so that its sender tries again."""
        self.outcome, self._refusals = "throttled", []

    def pass_on(self, warnings: list[str | None]) -> None:
        self._warnings += warnings[: MAX_WARNINGS - len(self._warnings)]

    def warn(self, text: str) -> None:
        """A warning of our own. The API server would drop one that holds a control character."""
        self.pass_on(["".join(each if each.isprintable() else " " for each in text[:1024])])

    def warn_only(self, warnings: list[str]) -> None:
        """Replace all warnings with a scan's. A backend's could imitate those, or crowd them out."""
        self._warnings = [*warnings]

    def annotate(self, key: str, value: str) -> None:
        """Natively each webhook has its own prefix. Here they share one, so a repeated key is numbered."""
        if len(self._annotations) >= MAX_ANNOTATIONS or "/" in key or not names.is_qualified_name(key):
            return
        numbers, unique = count(2), key
        while self._annotations.get(unique, value) != value:
            unique = f"{key[:58]}.{next(numbers)}"
        self._annotations[unique] = value

    def response(self) -> Response:
        response = Response(
            allowed=self.allowed, warnings=self._warnings or None, audit_annotations=self._annotations or None
        )
        if self._refusals:
            messages = "; ".join(status.message or "" for status in self._refusals)
            response.status = msgspec.structs.replace(self._refusals[0], message=messages)
        elif self._throttled:
            response.status = self._throttled
        elif self.patch:
            response.patch, response.patch_type = base64.b64encode(self.patch).decode(), JSON_PATCH
        return response


def trim(response: Response) -> None:
    """Drop what would not be passed on. Decoded, many small items take far more than was counted for them."""
    if response.warnings:
        del response.warnings[MAX_WARNINGS:]
    if response.audit_annotations:
        response.audit_annotations = dict(islice(response.audit_annotations.items(), MAX_ANNOTATIONS))
    if response.status and response.status.details and response.status.details.causes:
        del response.status.details.causes[MAX_CAUSES:]


def denial(hook: Hook, status: Status | None) -> Status:
    status = status or Status()
    code = status.code if status.code and status.code >= 400 else 400
    return Status("Failure", code, status.reason, f"{hook}: {explanation(status)}", status.details)


def explanation(status: Status | None) -> str:
    return (status and (status.message or status.reason)) or "denied without explanation"


def failure(hook: Hook, error: NoAnswer, request: Request, for_controller: bool = False) -> Status:
    """The status that the API server gives when the same happens to a native webhook."""
    if isinstance(error, ConditionError | ConditionLimitError):
        return refusal(request, "Forbidden", f"{hook}: {error}")
    if isinstance(error, ValidationError):
        return refusal(request, "Invalid", f"{hook}: {error}")
    if isinstance(error, BusyError):
        # With a retry delay, client-go would keep the controller's worker for ten more tries.
        return throttled(f"{hook} could not answer just now: {error}", None if for_controller else error)
    return unreviewed(f"failed calling {hook}", error)


def refusal(request: Request, reason: str, message: str) -> Status:
    """As the API server words one of its own. kubectl prints only the causes of an `Invalid`."""
    resource = request.request_resource or request.resource
    causes: list[Cause | None] | None = [Cause(message=message)] if reason == "Invalid" else None
    details = Details(request.name or None, resource.group or None, resource.resource, causes=causes)
    return Status("Failure", _CODES[reason], reason, message, details)


def unreviewed(subject: str, error: NoAnswer) -> Status:
    if isinstance(error, BusyError):
        return throttled(f"{subject}: {error}", error)
    if isinstance(error, TooLargeError):
        return Status("Failure", 413, "RequestEntityTooLarge", f"{subject}: {error}")
    return internal_error(f"{subject}: {error}")


def throttled(message: str, retry_for: BusyError | None) -> Status:
    seconds = min(max(math.ceil(retry_for.retry_after), 1), _MAX_RETRY_SECONDS) if retry_for else None
    return Status(
        "Failure", 429, "TooManyRequests", f"{message}; try again", Details(retry_after_seconds=seconds)
    )


def internal_error(message: str) -> Status:
    return Status("Failure", 500, "InternalError", message, Details(causes=[Cause(message=message)]))

"""AdmissionReview on the wire. Versions v1 and v1beta1 have the same shape."""

import hashlib
import re
from contextlib import suppress
from typing import Annotated, Literal

import msgspec
from msgspec import Raw, Struct

from proxy.model import wire

GROUP = "admission.k8s.io"
KIND = "AdmissionReview"
JSON_PATCH = "JSONPatch"
# Up to this size a review is read within a millisecond, however it nests.
SMALL_REVIEW_BYTES = 8 * 1024

Int32 = Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)]
Byte = Annotated[int, msgspec.Meta(ge=0, le=255)]
Labels = dict[str, str]
# Of a group or a resource. It is bounded because the route table remembers these.
Name = Annotated[str, msgspec.Meta(max_length=253)]


class Resource(Struct, frozen=True, gc=False, kw_only=True):
    group: Name = ""
    version: Name
    resource: Name


class Kind(Struct, frozen=True, gc=False):
    group: str = ""
    version: str = ""
    kind: str = ""


class User(Struct):
    username: str = ""
    uid: str = ""
    groups: list[str] | None = None
    extra: dict[str, list[str] | None] | None = None

    def digest(self) -> bytes:
        """A short key for all that an authorizer sees of the user."""
        return hashlib.sha256(wire.encode(self)).digest()


class Request(Struct, rename="camel", gc=False):
    """What routing needs of a request. The objects stay raw."""

    uid: Annotated[str, msgspec.Meta(min_length=1, max_length=256)]  # It is logged. A real one has 36.
    resource: Resource
    operation: Literal["CREATE", "UPDATE", "DELETE", "CONNECT"]
    request_resource: Resource | None = None
    sub_resource: Name = ""
    namespace: str = ""
    name: str = ""
    dry_run: bool | None = None
    user_info: Raw = wire.NULL
    object: Raw = wire.NULL
    old_object: Raw = wire.NULL
    options: Raw = wire.NULL


class _Review(Struct, rename="camel", gc=False):
    api_version: Literal["admission.k8s.io/v1", "admission.k8s.io/v1beta1"]
    kind: Literal["AdmissionReview"]
    request: Request


class _Metadata(Struct):
    labels: Labels | None = None


class _Labelled(Struct):
    metadata: _Metadata | None = None


_OBJECTS = re.compile(rb',\s*"(?:userInfo|object|oldObject)"\s*:')
_UID = re.compile(rb'"request"\s*:\s*\{\s*"uid"\s*:\s*"([-\w]{1,256})"')
_review = msgspec.json.Decoder(_Review)
_labelled: "msgspec.json.Decoder[_Labelled | None]" = msgspec.json.Decoder(_Labelled | None)


class Review:
    """A received AdmissionReview: its bytes, and the little of them that has been decoded."""

    __slots__ = ("_labels", "api_version", "body", "request")

    def __init__(self, body: bytes) -> None:
        review = wire.decode(_review, body)
        self.body = body
        self.api_version = review.api_version
        self.request = review.request
        self._labels: list[Labels] | None = None

    def labels(self) -> list[Labels]:
        """The labels of the object and of the old object, leaving out one that is null or has no metadata."""
        if self._labels is None:
            try:
                objects = [
                    wire.decode(_labelled, raw) for raw in (self.request.object, self.request.old_object)
                ]
            except wire.MalformedError as error:
                raise wire.MalformedError(f"the object's labels cannot be read: {error}") from None
            self._labels = [o.metadata.labels or {} for o in objects if o and o.metadata]
        return self._labels

    def body_as(self, api_version: str) -> bytes:
        if api_version == self.api_version:
            return self.body
        return wire.with_fields(self.body, apiVersion=api_version)

    def with_object(self, patched: bytes) -> "Review":
        review = wire.fields(self.body)
        request = wire.fields(review["request"]) | {"object": Raw(patched)}
        return Review(wire.encode({**review, "request": request}))


def envelope(start: bytes) -> Review | None:
    """A review without its objects, from its first bytes. The API server writes all that routes it first.

    If only the uid is there, as before a name of many kilobytes, the result has no namespace.
    """
    if objects := _OBJECTS.search(start):
        with suppress(wire.MalformedError):
            return Review(start[: objects.start()] + b"}}")
    if uid := _UID.search(start):
        request = Request(uid[1].decode(), Resource(version="", resource=""), "CREATE")
        return Review(wire.encode(_Review("admission.k8s.io/v1", "AdmissionReview", request)))
    return None


class Cause(Struct, omit_defaults=True):
    reason: str | None = None
    message: str | None = None
    field: str | None = None


class Details(Struct, rename="camel", omit_defaults=True):
    name: str | None = None
    group: str | None = None
    kind: str | None = None
    uid: str | None = None
    causes: list[Cause | None] | None = None
    retry_after_seconds: Int32 | None = None


class Status(Struct, omit_defaults=True):
    """metav1.Status, typed in full: a field that the API server could not decode must not be passed on."""

    status: str | None = None
    code: Int32 | None = None
    reason: str | None = None
    message: str | None = None
    details: Details | None = None


class Response(Struct, rename="camel", omit_defaults=True):
    """Every field may be null, as Go's decoder allows."""

    uid: str | None = None
    allowed: bool | None = None
    status: Status | None = None
    patch: str | list[Byte] | None = None  # Go reads bytes from base64 or from a list, which kube-rs sends.
    patch_type: str | None = None
    warnings: list[str | None] | None = None
    audit_annotations: dict[str, str | None] | None = None


class Answer(Struct, rename="camel"):
    api_version: str | None = None
    kind: str | None = None
    response: Response | None = None


answer_decoder = msgspec.json.Decoder(Answer)


def encode_answer(review: Review, response: Response) -> bytes:
    """Answer in the version that was asked, with the same uid."""
    response.uid = review.request.uid
    return wire.encode(Answer(review.api_version, KIND, response))

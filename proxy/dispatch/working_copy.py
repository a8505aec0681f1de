"""A review as its mutators have patched it so far, and what has been made from that."""

from typing import NamedTuple

from proxy.budgets.budget import Claim
from proxy.cel.jobs import Expression, Value
from proxy.dispatch.errors import PatchError
from proxy.dispatch.patch import Change, Patches, change_of
from proxy.model import wire
from proxy.model.admission import SMALL_REVIEW_BYTES, Review
from proxy.routing.route import Hook

_BYTES_PER_LABEL = 200  # Two strings and their place in a dict, beside the text itself.


class Evaluation(NamedTuple):
    """What is known of a few webhooks' expressions. It is small, and so is not counted."""

    expressions: frozenset[Expression]
    values: dict[Expression, Value]  # Of some of them.
    excerpt: bytes  # The review itself, or a small part of it that is enough for all of them.


class WorkingCopy:
    """Each thing is made once, and `claim` holds its memory until a patch makes it obsolete."""

    def __init__(self, review: Review, claim: Claim) -> None:
        self.review, self.claim = review, claim
        self.changes = 0  # How many patches have changed the object.
        self.evaluation: Evaluation | None = None
        self.ruled_out: set[Hook] = set()  # Some of those whose selectors do not match.
        self._other_version: bytes | None = None
        self._has_labels = False
        self._held = 0  # Not the received bytes, which the server keeps to the end.

    def body_as(self, api_version: str) -> bytes:
        if api_version == self.review.api_version:
            return self.review.body
        if self._other_version is None:
            self._hold(len(self.review.body))
            self._other_version = self.review.body_as(api_version)
        return self._other_version

    def with_labels(self) -> Review:
        """The review, once its labels are decoded."""
        if not self._has_labels:
            try:
                labels = self.review.labels()
            except wire.MalformedError as error:
                raise PatchError(str(error)) from None
            if len(self.review.body) > SMALL_REVIEW_BYTES:
                self._hold(_BYTES_PER_LABEL * sum(map(len, labels)))
            self._has_labels = True
        return self.review

    def apply(self, patches: Patches, patch: bytes, type_: str | None) -> None:
        """After a CallError the patch is in neither `patches` nor `review`."""
        if not (patched := self._patched(patches, patch, type_)):
            return
        try:
            self.review = self.review.with_object(patched)
        except wire.MalformedError as error:
            raise PatchError(f"the patched object cannot be passed on: {error}") from None
        self.changes += 1
        self.ruled_out = set()
        self.claim.release(self._held)
        self.evaluation, self._other_version, self._has_labels, self._held = None, None, False, 0
        self._hold(len(self.review.body))

    def try_out(self, patch: bytes, type_: str | None) -> Change | None:
        """What the patch would change, if anything. It shares no limit with the review's other patches."""
        return change_of(patch) if self._patched(Patches(self.claim.budget.policy), patch, type_) else None

    def _patched(self, patches: Patches, patch: bytes, type_: str | None) -> bytes | None:
        room = len(self.review.body) + len(patch)
        self.claim.hold(room)
        try:
            return patches.apply(patch, self.review.request.object, type_)
        finally:
            self.claim.release(room)

    def _hold(self, size: int) -> None:
        self.claim.hold(size)
        self._held += size

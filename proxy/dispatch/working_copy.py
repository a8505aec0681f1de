"""What is made from a review on its way. Each is made once, at the namespace's cost in time and memory."""

from typing import NamedTuple

from proxy.cel.jobs import Verdict
from proxy.dispatch.budgets import LARGE_REVIEW_BYTES, Reservation
from proxy.dispatch.errors import PatchError
from proxy.dispatch.patch import Chain, Change, change_of
from proxy.model import wire
from proxy.model.admission import Review

_BYTES_PER_LABEL = 200  # Two strings and their place in a dict, beside the text itself.


class Evaluation(NamedTuple):
    """What is known of a few webhooks' match conditions. It is small, and so is not counted."""

    expressions: frozenset[str]
    values: dict[str, Verdict]  # Of some of them.
    excerpt: bytes  # The review itself, or a small part of it that is enough for all of them.


class Copies:
    """`review` is the review as patched so far. Each method may raise CallError."""

    __slots__ = (
        "_has_labels",
        "_kept",
        "_other_version",
        "_reservation",
        "evaluation",
        "is_patched",
        "review",
    )

    def __init__(self, review: Review, reservation: Reservation) -> None:
        self.review, self._reservation = review, reservation
        self._other_version: bytes | None = None
        self.evaluation: Evaluation | None = None
        self._has_labels = self.is_patched = False
        self._kept = 0  # What a patch makes obsolete. The received bytes are not: the server holds them.

    async def body_as(self, api_version: str) -> bytes:
        """For the review version that was not received."""
        if self._other_version is None:
            await self._reservation.turn_for_costly_work()
        if self._other_version is None:  # Validating webhooks ask at the same time.
            self._keep(len(self.review.body))
            with self._reservation.budget.response_cpu.charging():
                self._other_version = self.review.body_as(api_version)
        return self._other_version

    async def read_labels(self) -> None:
        """After this, `review.labels()` costs next to nothing. Raises MalformedError too."""
        if not self._has_labels and len(self.review.body) > LARGE_REVIEW_BYTES:
            await self._reservation.turn_for_costly_work()
            with self._reservation.budget.response_cpu.charging():
                self._keep(_BYTES_PER_LABEL * sum(map(len, self.review.labels())))
            self._has_labels = True

    async def apply(self, chain: Chain, patch: bytes, type_: str | None) -> None:
        """After an error the patch is in neither `chain` nor `review`."""
        await self._reservation.turn_for_costly_work()
        room = len(self.review.body) + len(patch)
        self._reservation.keep(room)
        try:
            with self._reservation.budget.response_cpu.charging():
                if not (patched := chain.apply(patch, self.review.request.object, type_)):
                    return
                self.review, self.is_patched = self.review.with_object(patched), True
        except wire.MalformedError as error:
            raise PatchError(f"the patched object cannot be passed on: {error}") from None
        finally:
            self._reservation.release(room)
        self._reservation.release(self._kept)
        self.evaluation = None
        self._other_version, self._has_labels, self._kept = None, False, len(self.review.body)
        self._reservation.overdraw(self._kept)

    async def try_out(self, patch: bytes, type_: str | None) -> Change | None:
        """What the patch would change, if anything. It shares no limit with the review's other patches."""
        await self._reservation.turn_for_costly_work()
        budget, room = self._reservation.budget, len(self.review.body) + len(patch)
        self._reservation.keep(room)
        try:
            with budget.response_cpu.charging():
                patched = Chain(budget.policy).apply(patch, self.review.request.object, type_)
                return change_of(patch) if patched else None
        finally:
            self._reservation.release(room)

    def _keep(self, size: int) -> None:
        self._reservation.keep(size)
        self._kept += size

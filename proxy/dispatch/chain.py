"""Which mutators a review runs, by the entry that sent it.

Under `reinvocation: AfterClusterWebhooks` a namespace has two mutating entries. The API server calls the
first once, and the second again if a later webhook changed the object. It does not say which call is which,
so the second entry runs every `IfNeeded` mutator each time, and never a `Never` one.

The first entry keeps the order: it runs all mutators up to the last `Never` one. An `IfNeeded` mutator among
those needs no reinvocation there, since the second entry is about to call it anyway.
"""

from collections.abc import Sequence
from enum import Enum, auto

from proxy.routing.route import Hook


class Entry(Enum):
    ONLY = auto()
    ONCE = auto()
    REINVOKED = auto()

    def share_of(self, hooks: Sequence[Hook]) -> Sequence[Hook]:
        """Of the webhooks whose rules match, in calling order."""
        if self is Entry.ONLY:
            return hooks
        if self is Entry.REINVOKED:
            return [hook for hook in hooks if hook.reinvoked]
        return hooks[: max((count for count, hook in enumerate(hooks, 1) if not hook.reinvoked), default=0)]

"""Which replicas may be admitting writes, and what each has to tell the others.

Each replica holds a Lease of its own, and watches all of them. Three rules make the Leases a complete list:

1. A replica admits only while its Lease cannot have run out, counted from when it sent the last renewal.
2. Others delete a Lease once they have seen it unchanged for its whole duration, and only if it is still
   unchanged. Each side uses its own monotonic clock, so clocks need not agree.
3. A replica that had to create its Lease lists its caches again before it admits, since nobody waited for it
   until then.

A replica that stops deletes its Lease. One that crashes cannot, and to the others it looks like one that is
cut off. But each also locks a file, so the container that restarts in its Pod can tell that it has ended.

A replica tells the others something in an annotation of its Lease. See `Topic`.
"""

import asyncio
import fcntl
import json
import logging
import math
import secrets
import socket
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec import Struct, field

from proxy.kube.api import API, APIError
from proxy.kube.backoff import log_failure
from proxy.kube.lists import Collection
from proxy.kube.queue import WorkQueue
from proxy.kube.watch import Key, Unusable, Watch
from proxy.model import names, wire
from proxy.model.objects import AnnotatedObject, Object
from proxy.signals import Signal

log = logging.getLogger(__name__)

T = TypeVar("T")

LABEL = f"{names.GROUP}/replica"
# Restored from a backup, the Lease would hold every route's Ready back until it ran out.
_LABELS = {LABEL: "true", "velero.io/exclude-from-backup": "true"}
RENEW_SECONDS = 5
# Two topics fit into the 256 KiB that an object's annotations may take.
MAX_TOPIC_BYTES = 120 * 1024
# The pause after a write. It is longer for a large Lease, since etcd keeps every version for some minutes.
_PAUSE_SECONDS, _BYTES_PER_SECOND = 0.2, 200_000
_TIMEOUT_SECONDS, _RETRY_SECONDS = 3, 1


class _Spec(Struct, rename="camel"):
    lease_duration_seconds: int = 0


class _Lease(AnnotatedObject):
    spec: _Spec = field(default_factory=_Spec)


class _Seen(NamedTuple):
    version: str
    expiry: float  # On the monotonic clock.


class Topic(Generic[T]):
    """One annotation of the Leases, which holds a value for each of some namespaces.

    A replica reads its own posts from the watch, as it does the others'. So once it has read a post of its
    own, it knows of every replica that had a Lease when it made that post.
    """

    def __init__(self, own_name: str, type_: type[dict[str, T]], on_post: Callable[[], None]) -> None:
        self.changed: Signal[[str]] = Signal()  # With a namespace for which `posts` may differ now.
        self._type, self._on_post = type_, on_post
        self._own: dict[str, str] = {}  # By namespace, as members of a JSON object.
        self._texts: dict[str, str] = {}
        self._posts: dict[str, dict[str, T]] = {own_name: {}}

    def post(self, namespace: str, value: T) -> None:
        """An empty value takes the last one back."""
        before = self._own.pop(namespace, None)
        if value:
            self._own[namespace] = json.dumps({namespace: value}, separators=(",", ":"))[1:-1]
        if self._own.get(namespace) != before:
            self._on_post()

    def posts(self, namespace: str) -> dict[str, T | None]:
        """By the name of its Lease, what each replica has posted, if anything."""
        return {replica: posts.get(namespace) for replica, posts in self._posts.items()}

    def encode(self) -> str:
        """If not all fit, the namespaces that have the most to post are left out."""
        members, size = [], 0
        for member in sorted(self._own.values(), key=lambda each: (len(each), each)):
            if (size := size + len(member) + 1) < MAX_TOPIC_BYTES:
                members.append(member)
        return f"{{{','.join(members)}}}"

    def read(self, replica: str, text: str) -> None:
        if text == self._texts.get(replica):
            return
        before, posts = self._posts.get(replica, {}), {}
        with suppress(wire.MalformedError):
            posts = wire.read(self._type, text.encode())
        self._texts[replica], self._posts[replica] = text, posts
        for namespace in before.keys() | posts.keys():
            if before.get(namespace) != posts.get(namespace):
                self.changed.fire(namespace)

    def forget(self, replica: str) -> None:
        namespaces = set[str]().union(*self._posts.values())
        del self._texts[replica], self._posts[replica]
        for namespace in namespaces:
            self.changed.fire(namespace)


class Replicas:
    """`is_current` and `relist` are those of the caches from which this replica admits."""

    def __init__(
        self,
        api: API,
        namespace: str,
        watch_seconds: int,
        is_current: Callable[[], bool],
        relist: Callable[[], Mapping[str, asyncio.Event]],
    ) -> None:
        self.joined = asyncio.Event()  # Set while the caches were listed after the Lease was created.
        self._api, self._is_current, self._relist = api, is_current, relist
        self._name = f"{names.PROXY}-replica-{secrets.token_hex(5)}"
        self._path = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        # The caches are sure to outlast an outage of half a watch and 10 s, and so is the Lease.
        self._seconds = watch_seconds // 2 + 10 + RENEW_SECONDS
        self._watch = Watch(api, Collection(self._path, labels=LABEL), _Lease, self._apply, watch_seconds)
        self._queue = WorkQueue("replicas", self._reconcile, workers=2)
        self._topics: dict[str, Topic[Any]] = {}
        self._others: dict[str, _Seen] = {}
        self._uid, self._held_until, self._has_failed = "", -math.inf, False
        self._created = asyncio.Event()
        self._heard_at = math.inf  # When the watch last reported this replica's own Lease.

    def topic(self, name: str, type_: type[dict[str, T]]) -> Topic[T]:
        topic = Topic(self._name, type_, lambda: self._queue.add(self._name))
        self._topics[f"{names.GROUP}/{name}"] = topic
        return topic

    def may_admit(self) -> bool:
        return time.monotonic() < self._held_until and self.joined.is_set() and self._is_current()

    async def run(self) -> None:
        with _lock_file(self._name).open("x") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                async with asyncio.TaskGroup() as group:
                    group.create_task(self._watch.run())
                    group.create_task(self._catch_up())
                    await self._queue.run({self._name: ()})
            finally:
                self._held_until = -math.inf
                with suppress(APIError):
                    await self._delete(self._name)

    async def _catch_up(self) -> None:
        while await self._created.wait():
            self._created.clear()
            for listed in self._relist().values():
                await listed.wait()
            if not self._created.is_set():
                self.joined.set()

    def _apply(self, key: Key, lease: _Lease | Unusable | None) -> None:
        if isinstance(lease, Unusable):  # Its last version stays.
            return
        name, annotations = key[1], lease.metadata.annotations if lease else {}
        for annotation, topic in self._topics.items():
            topic.read(name, annotations.get(annotation, ""))
            if lease is None and name != self._name:
                topic.forget(name)
        if lease is None:
            self._others.pop(name, None)
            self._queue.add(name)
        elif name == self._name:
            self._heard_at = time.monotonic()
        else:
            seen = _Seen(
                lease.metadata.resource_version, time.monotonic() + lease.spec.lease_duration_seconds
            )
            if name not in self._others or self._others[name].version != seen.version:
                self._others[name] = seen
                self._queue.add(name)

    async def _reconcile(self, name: str) -> float | None:
        if name == self._name:
            return await self._renew()
        if (seen := self._others.get(name)) is None:
            return None
        if (time.monotonic() >= seen.expiry or _has_ended(name)) and await self._delete(name, seen.version):
            log.warning(
                "a replica has crashed or is cut off, so its Lease was deleted", extra={"lease": name}
            )
        return _RETRY_SECONDS

    async def _renew(self) -> float:
        if not self._is_current():  # It admits nothing, so nobody should wait for it.
            return _PAUSE_SECONDS
        started, annotations = time.monotonic(), {key: each.encode() for key, each in self._topics.items()}
        if started - self._heard_at > 2 * RENEW_SECONDS:  # The watch has missed a renewal, so it is dead.
            self._heard_at = started
            self._watch.relist()
        try:
            uid = await self._write(annotations)
        except APIError as error:
            log_failure("replicas", error)
            self._has_failed = True
            # A rollback takes the right away, and a cluster-wide webhook can fail the write. The caches are
            # current even so, and refusing every tenant's writes would be the greater harm.
            if error.code in (400, 403, 422, 500):
                self._held_until = started + self._seconds
            await asyncio.sleep(_RETRY_SECONDS)
            return 0
        if uid != self._uid:
            self.joined.clear()
            self._created.set()
        self._uid, self._held_until, self._has_failed = uid, started + self._seconds, False
        await asyncio.sleep(max(_PAUSE_SECONDS, sum(map(len, annotations.values())) / _BYTES_PER_SECOND))
        return started + RENEW_SECONDS - time.monotonic()

    async def _write(self, annotations: dict[str, str]) -> str:
        """Returns the Lease's uid."""
        lease = {
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": self._name, "labels": _LABELS, "annotations": annotations},
            "spec": {
                "holderIdentity": socket.gethostname(),
                "leaseDurationSeconds": self._seconds,
                "renewTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
            },
        }
        written = await self._api.send(
            "PATCH",
            f"{self._path}/{self._name}",
            lease,
            Object,
            query={"fieldManager": names.PROXY, "force": "true"},
            content_type="application/apply-patch+yaml",
            timeout=_TIMEOUT_SECONDS,
            new_connection=self._has_failed,
        )
        return written.metadata.uid

    async def _delete(self, name: str, version: str | None = None) -> bool:
        """Returns False if the Lease has another version by now, or is gone."""
        options = {"preconditions": {"resourceVersion": version}}
        try:
            await self._api.send("DELETE", f"{self._path}/{name}", options, Object, timeout=_TIMEOUT_SECONDS)
        except APIError as error:
            if error.code not in (404, 409):
                raise
            return False
        _lock_file(name).unlink(missing_ok=True)
        return True


def _lock_file(name: str) -> Path:
    return Path(tempfile.gettempdir(), name)


def _has_ended(name: str) -> bool:
    """Whether the replica ran on this file system, and no longer does."""
    with suppress(OSError), _lock_file(name).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return True
    return False

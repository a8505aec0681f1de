"""Just enough of an API server, in memory, for the controllers to run on a fake clock.

It is for what the real one cannot do: let ten minutes pass at once, or hold one answer back. How the API
server itself behaves is tested against the real one.
"""

import asyncio
import json
import re
import time
import uuid
from contextlib import suppress
from types import SimpleNamespace
from typing import NamedTuple

from proxy.kube.api import API

_PATH = re.compile(r"/apis?/(?:[^/]+/)?v1\w*/(?:namespaces/([^/]+)/(?=.))?([^/]+)(?:/([^/]+))?(?:/status)?")


class Request(NamedTuple):
    at: float
    method: str
    resource: str
    query: dict
    body: object


class Answer:
    """As much of aiohttp's response as the client reads."""

    reason = ""

    def __init__(self, body=None, status=200, headers=None, lines=None):
        self.status, self.headers, self._body = status, headers or {}, json.dumps(body).encode()
        self.content = SimpleNamespace(iter_any=lambda: lines or self._whole())

    async def read(self):
        return self._body

    async def _whole(self):
        yield self._body

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        pass


def refusal(status, message="refused", **headers):
    return Answer(
        {"message": message}, status, {name.replace("_", "-"): value for name, value in headers.items()}
    )


class MemoryCluster:
    """`intercept` sees each request first. It may wait, and it may return the Answer."""

    def __init__(self):
        self.objects, self.history, self.requests = {}, [], []
        self.served = {"": {"v1": ["configmaps", "pods", "secrets"]}}
        self.intercept = None
        self._changed = asyncio.Event()

    def put(self, resource, manifest, namespace=""):
        metadata = {"namespace": namespace, "uid": str(uuid.uuid4()), "generation": 1, **manifest["metadata"]}
        self._record("MODIFIED", resource, {**manifest, "metadata": metadata})
        return self.get(resource, metadata["name"], metadata["namespace"])

    def get(self, resource, name, namespace=""):
        return self.objects.get((resource, namespace, name))

    def delete(self, resource, name, namespace=""):
        self._record("DELETED", resource, self.get(resource, name, namespace))

    def restore(self, revision):
        """As from a backup of etcd. No watch hears of it."""
        history, self.history, self.objects = self.history[:revision], [], {}
        for event in history:
            self._record(*event)

    def writes(self, resource):
        return [
            r
            for r in self.requests
            if r.resource == resource and r.method != "GET" and "dryRun" not in r.query
        ]

    def _record(self, type_, resource, manifest):
        metadata = {**manifest["metadata"], "resourceVersion": str(len(self.history) + 1)}
        key = (resource, metadata["namespace"], metadata["name"])
        self.objects[key] = manifest = {**manifest, "metadata": metadata}
        if type_ == "DELETED":
            del self.objects[key]
        self.history.append((type_, resource, manifest))
        self._changed.set()
        self._changed = asyncio.Event()

    async def answer(self, method, path, query, body):
        namespace, resource, name = found.groups("") if (found := _PATH.fullmatch(path)) else ("", path, "")
        self.requests.append(request := Request(time.monotonic(), method, resource, query, body))
        await asyncio.sleep(0.001)
        if self.intercept and (answer := await self.intercept(request)):
            return answer
        if not found:
            return Answer(self._discovery(core=path == "/api"))
        if method == "POST":
            return Answer(
                self.put(resource, {**body, "metadata": {"name": "new", **body["metadata"]}}, namespace)
            )
        if not name:
            return self._collection(resource, query)
        if (stored := self.get(resource, name, namespace)) is None:
            is_new_lease = resource == "leases" and "fieldManager" in query
            return Answer(self.put(resource, body, namespace)) if is_new_lease else refusal(404)
        if method == "DELETE" and resource == "leases":
            if body["preconditions"]["resourceVersion"] not in (None, stored["metadata"]["resourceVersion"]):
                return refusal(409)
            self.delete(resource, name, namespace)
            return Answer({})
        return Answer(stored) if method == "GET" else self._change(request, stored)

    def _change(self, request, stored):
        body = request.body
        if isinstance(body, list):  # A JSON Patch, of the version and one field.
            values = {operation["path"].rpartition("/")[2]: operation["value"] for operation in body}
            version = values.pop("resourceVersion", stored["metadata"]["resourceVersion"])
            body = {"metadata": {"resourceVersion": version}, **values}
        elif "webhooks" in body:  # A strategic merge, in which they keep their order.
            body = {**body, "webhooks": list(map(_merged, stored["webhooks"], body["webhooks"]))}
        changed = _merged(stored, body)
        if changed["metadata"]["resourceVersion"] != stored["metadata"]["resourceVersion"]:
            return refusal(409)
        return Answer(changed if "dryRun" in request.query else self.put(request.resource, changed))

    def _collection(self, resource, query):
        name = query.get("fieldSelector", "").partition("=")[2]

        def selected(its, manifest):
            has_label = its != "leases" or query.get("labelSelector") in manifest["metadata"].get(
                "labels", {}
            )
            return its == resource and has_label and name in ("", manifest["metadata"]["name"])

        if "watch" in query:
            return Answer(
                lines=self._events(selected, int(query["resourceVersion"]), int(query["timeoutSeconds"]))
            )
        items = [each for key, each in self.objects.items() if selected(key[0], each)]
        start = int(query.get("continue") or 0)
        end = start + int(query["limit"])
        metadata = {
            "resourceVersion": str(len(self.history)),
            "continue": str(end) if end < len(items) else "",
        }
        return Answer({"metadata": metadata, "items": items[start:end]})

    async def _events(self, selected, seen, seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end - 1e-6:
            if seen < len(self.history):
                type_, resource, manifest = self.history[seen]
                seen += 1
                if selected(resource, manifest):
                    yield json.dumps({"type": type_, "object": manifest}).encode() + b"\n"
            else:
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(end):
                        await self._changed.wait()

    def _discovery(self, core):
        def version(name, resources):
            listed = [{"resource": each, "scope": "Namespaced", "verbs": ["create"]} for each in resources]
            return {"version": name, "resources": listed}

        groups = [(name, versions) for name, versions in self.served.items() if core == (not name)]
        return {
            "items": [
                {"metadata": {"name": n}, "versions": [version(*v) for v in vs.items()]} for n, vs in groups
            ]
        }


class Link:
    """One client's way to the cluster. While it is `cut`, open watches hang and nothing connects."""

    def __init__(self, cluster):
        self.cut, self._cluster = False, cluster
        self.server, self.namespace = "", "default"
        self.api = API(login=self, pooled=self, unpooled=self)

    async def credential(self):
        return None

    async def options(self, headers):
        return {"headers": headers}

    async def request(self, method, path, params, data, timeout, **_):
        if self.cut:
            await asyncio.sleep(timeout.sock_connect)
            raise TimeoutError
        answer = await self._cluster.answer(method, path, params or {}, json.loads(data or "null"))
        pieces = answer.content.iter_any()
        answer.content = SimpleNamespace(iter_any=lambda: self._carried(pieces))
        return answer

    async def _carried(self, pieces):
        async for piece in pieces:
            await self._unless_cut()
            yield piece
        await self._unless_cut()

    async def _unless_cut(self):
        if self.cut:
            await asyncio.Future()


def _merged(stored, patch):
    if not isinstance(patch, dict):
        return patch
    stored = stored if isinstance(stored, dict) else {}
    both = stored | {key: _merged(stored.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in both.items() if value is not None}

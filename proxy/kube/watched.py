"""One named object: following it, and writing it without undoing anybody's newer write."""

from typing import Any, Generic, TypeVar

from proxy.kube.api import API, JSON, JSON_PATCH, MERGE_PATCH, APIError
from proxy.kube.lists import Collection
from proxy.kube.watch import Key, Unusable, Watch
from proxy.model.objects import Object
from proxy.signals import Signal

T = TypeVar("T", bound=Object)


class Watched(Generic[T]):
    """One named object as last seen. `value` is None while it does not exist."""

    def __init__(self, api: API, path: str, name: str, type_: type[T], seconds: int) -> None:
        self.value: T | None = None
        self.changed: Signal[[]] = Signal()
        self.watch = Watch(api, Collection(path, only=name), type_, self._follow, seconds)
        self._api, self._type, self._path = api, type_, f"{path}/{name}"

    async def refresh(self) -> None:
        self._set(await self._api.find(self._path, self._type))

    async def patch(self, seen: T, changes: dict[str, Any], content_type: str = MERGE_PATCH) -> T:
        """Change the object, provided that it is still as `seen`."""
        metadata = {**changes.get("metadata", {}), "resourceVersion": seen.metadata.resource_version}
        return await self._write("PATCH", self._path, {**changes, "metadata": metadata}, content_type)

    async def set_field(self, seen: T, name: str, value: object) -> T:
        """Like `patch`, for one top-level field. On a long list, the API server takes half the time."""
        operations = [
            {"op": "replace", "path": "/metadata/resourceVersion", "value": seen.metadata.resource_version},
            {"op": "add", "path": f"/{name}", "value": value},
        ]
        return await self._write("PATCH", self._path, operations, JSON_PATCH)

    async def try_field(self, name: str, value: object) -> None:
        """A dry run of `set_field`. Raises APIError if the cluster would refuse it."""
        operations = [{"op": "add", "path": f"/{name}", "value": value}]
        await self._api.send(
            "PATCH", self._path, operations, Object, content_type=JSON_PATCH, query={"dryRun": "All"}
        )

    async def create(self, body: dict[str, Any]) -> T:
        return await self._write("POST", self.watch.collection.path, body)

    async def _write(self, method: str, path: str, body: object, content_type: str = JSON) -> T:
        try:
            written = await self._api.send(method, path, body, self._type, content_type=content_type)
        except APIError as error:
            if error.code in (404, 409):  # The watch may be behind, or silent.
                await self.refresh()
            raise
        self._set(written)
        return written

    def _follow(self, _: Key, found: T | Unusable | None) -> None:
        if not isinstance(found, Unusable):  # The last good value stays.
            self._set(found)

    def _set(self, value: T | None) -> None:
        if value != self.value:
            self.value = value
            self.changed.fire()

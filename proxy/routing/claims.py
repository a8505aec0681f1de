"""Who claims what, kept current one namespace at a time, so that a change does not revisit every route."""

from proxy.routing.entries import Claim


class Claims:
    def __init__(self) -> None:
        self.namespaces: dict[Claim, set[str]] = {}
        self._made: dict[str, tuple[Claim, ...]] = {}

    def replace(self, namespace: str, claims: tuple[Claim, ...]) -> bool:
        """Returns whether that changed anything."""
        before = self._made.get(namespace, ())
        if claims == before:
            return False
        for claim in before:
            self.namespaces[claim].remove(namespace)
            if not self.namespaces[claim]:
                del self.namespaces[claim]
        for claim in claims:
            self.namespaces.setdefault(claim, set()).add(namespace)
        if claims:
            self._made[namespace] = claims
        else:
            del self._made[namespace]
        return True

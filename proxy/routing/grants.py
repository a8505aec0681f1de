"""Which namespaces the administrator lets convert which CRDs."""

import re
from typing import NamedTuple

from proxy.model import names

_GRANT = re.compile(
    rf"{names.DNS_LABEL}\.{names.DNS_SUBDOMAIN}={names.DNS_LABEL}(,(\*|{names.DNS_LABEL}))*",
)


class Grant(NamedTuple):
    crd: str
    default: str  # The namespace whose converter serves all that have none.
    others: frozenset[str]  # Those that may bring their own. "*" is any.

    @classmethod
    def parse(cls, text: str) -> "Grant":
        if not _GRANT.fullmatch(text):
            raise ValueError(
                f"{text!r} is not CRD=NAMESPACE[,NAMESPACE...], such as orders.shop.example=home,team-a; "
                "the first namespace holds the default converter and cannot be *"
            )
        crd, _, namespaces = text.partition("=")
        default, *others = namespaces.split(",")
        return cls(crd, default, frozenset(others))

    def allows(self, namespace: str) -> bool:
        return namespace == self.default or namespace in self.others or "*" in self.others

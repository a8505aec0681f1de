"""Making all namespaces' subscriptions fit one configuration.

Usually they fit as they are. If not, entries are widened and merged, which sends the proxy more requests
than it needs. As a last resort, namespaces are left out. At each step, whoever takes the most room gives way
first. The room that remains then goes to splitting subscriptions. Splitting comes last because parts must
never be merged with other entries: a request could then meet two of them.
"""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import product
from operator import attrgetter
from typing import NamedTuple

from proxy.controllers.registration.entries import (
    MAX_RULE_BYTES,
    Delivery,
    Entry,
    Subscription,
    rule_bytes,
    subscription_bytes,
    text_bytes,
)
from proxy.routing.exclusions import Exclusions
from proxy.routing.rules import Rule, union

# The API server tests every entry on every write. 256 cost it about 0.3 ms more than 16.
MAX_ENTRIES = 256
# etcd refuses an object of 1.5 MB, and that would freeze registration for every tenant.
MAX_BYTES = 1_000_000
# Nearly every write meets a direct entry, and few meet a converted one. So converted entries take what the
# direct ones leave, and can claim only this part of the room from them.
CONVERTED_SHARE = 1 / 4
# Even a full configuration keeps this part of its entries for splits by failure policy, if they need it.
SPLIT_SHARE = 1 / 8
# Splits by selector only save time, and each entry costs every write a little. They add at most this many.
MAX_SELECTIVE_ENTRIES = 128
# Rules that cost each of their namespaces more than this are widened before anybody else's are merged.
FAIR_RULE_BYTES = 4096
# Entries whose exclusions differ cannot be merged. When room is short, this many sets stay in the entries.
MAX_EXCLUSION_SETS = 64


class Packed(NamedTuple):
    entries: list[Entry]
    left_out: frozenset[str]  # Namespaces whose subscriptions did not all fit.


class _Room(NamedTuple):
    entries: int
    bytes: int
    entry_bytes: int  # What every entry takes, whatever it holds.

    def size(self, *entries: Entry) -> int:
        return sum(self.empty(each) + text_bytes(names) for each, names in entries)

    def empty(self, subscription: Subscription) -> int:
        """The size of its entry without any namespace."""
        return self.entry_bytes + subscription_bytes(subscription)

    def less(self, entries: int, size: int) -> "_Room":
        return self._replace(entries=self.entries - entries, bytes=self.bytes - size)


def pack(subscribed: list[Entry], entry_bytes: int) -> Packed:
    """`subscribed` has an entry for each distinct subscription."""
    entries = _coalesced(subscribed)
    direct = [each for each in entries if each.subscription.delivery.is_direct]
    converted = [each for each in entries if not each.subscription.delivery.is_direct]
    # A split's strict part takes the place of the whole, so it is the lenient part that needs an entry.
    lenient_parts = {part.key for each, _ in subscribed for part in each.by_failure_policy[1:]}
    reserved = min(len(lenient_parts), int(MAX_ENTRIES * SPLIT_SHARE))
    room = _Room(MAX_ENTRIES - reserved, MAX_BYTES, entry_bytes)
    claimed = min(len(converted), int(MAX_ENTRIES * CONVERTED_SHARE))
    claimed_bytes = min(room.size(*converted), int(MAX_BYTES * CONVERTED_SHARE))
    direct, left_out = _fitted(direct, room.less(claimed, claimed_bytes))
    rest = room.less(len(direct), room.size(*direct))
    converted, also_left_out = _fitted(_without(converted, left_out), rest)
    left_out |= also_left_out
    entries = _without(direct, left_out) + converted
    # Entries for different versions cannot merge, so there may be too many. The reserve holds even then.
    room = room._replace(entries=max(room.entries, len(entries)) + reserved)
    return Packed(sorted(_split(entries, _without(subscribed, left_out), room), key=_place), left_out)


@dataclass(slots=True, eq=False)
class _Members:
    """The namespaces of one entry while they move between entries."""

    size: int  # Of the entry without them.
    timeouts: dict[str, int]  # By namespace.


def _split(fitted: list[Entry], subscribed: list[Entry], room: _Room) -> list[Entry]:
    """Move namespaces from the fitted entries to the parts of their subscriptions, while there is room."""
    entries = {
        each.key: _Members(room.empty(each), dict.fromkeys(names, each.timeout)) for each, names in fitted
    }
    # The entries that each namespace is in, for each delivery.
    places = {(key.delivery, name): [each] for key, each in entries.items() for name in each.timeouts}
    count, size = len(fitted), room.size(*fitted)
    for parts_of, most_added in (
        (attrgetter("by_failure_policy"), MAX_ENTRIES),
        (attrgetter("by_selector"), MAX_SELECTIVE_ENTRIES),
    ):
        most = min(room.entries, count + most_added)
        splits = ((each, parts) for each in subscribed if (parts := parts_of(each.subscription)))
        for (subscription, names), parts in sorted(splits, key=lambda each: _precedence(room, *each)):
            old = places[subscription.delivery, names[0]]
            new = [entries.setdefault(part.key, _Members(room.empty(part), {})) for part in parts]
            opened = [each.size for each in new if not each.timeouts]
            closed = [each.size for each in old if len(each.timeouts) == len(names) and each not in new]
            more = len(opened) - len(closed)
            longer = sum(opened) - sum(closed) + (len(new) - len(old)) * text_bytes(names)
            if count + more > most or size + longer > room.bytes:
                continue
            count, size = count + more, size + longer
            for each, name in product(old, names):
                del each.timeouts[name]
            for each, part in zip(new, parts, strict=True):
                each.timeouts.update(dict.fromkeys(names, part.timeout))
            old[:] = new
    return [
        Entry(key._replace(timeout=max(each.timeouts.values())), sorted(each.timeouts))
        for key, each in entries.items()
        if each.timeouts
    ]


def _precedence(room: _Room, entry: Entry, parts: tuple[Subscription, ...]) -> tuple[object, ...]:
    """Direct entries are split first, and among those the ones that take least room for each namespace."""
    cost = sum(map(room.empty, parts)) / len(entry.namespaces)
    return not entry.subscription.delivery.is_direct, cost, _place(entry)


def _fitted(entries: list[Entry], room: _Room) -> Packed:
    if len(entries) <= room.entries and room.size(*entries) <= room.bytes:
        return Packed(entries, frozenset())
    entries = _widened(_with_few_exclusions(entries), room, FAIR_RULE_BYTES)
    entries = _merged(entries, room)
    return _shed(_widened(entries, room, 0), room)


def _with_few_exclusions(entries: list[Entry]) -> list[Entry]:
    """Replace the rarest sets of exclusions by what all sets have in common. The proxy applies the rest."""
    users = Counter[Exclusions]()
    for entry in sorted(entries, key=_place):
        users[entry.subscription.exclusions] += len(entry.namespaces)
    if len(users) <= MAX_EXCLUSION_SETS:
        return entries
    kept = dict(users.most_common(MAX_EXCLUSION_SETS))
    common = Exclusions(frozenset.intersection(*(each.added for each in users)))
    return _coalesced(
        e if e.subscription.exclusions in kept else e.changed(exclusions=common) for e in entries
    )


def _widened(entries: list[Entry], room: _Room, above: int) -> list[Entry]:
    """Until the entries fit, widen those whose rules take more than `above` bytes for each namespace."""

    def cost(entry: Entry) -> float:
        return rule_bytes(entry.subscription.rules) / len(entry.namespaces)

    size, result = room.size(*entries), []
    for entry in sorted(entries, key=lambda each: (-cost(each), _place(each))):
        wide = entry.changed(rules=entry.subscription.delivery.everything())
        if size > room.bytes and cost(entry) > above and (saving := room.size(entry) - room.size(wide)) > 0:
            size, entry = size - saving, wide
        result.append(entry)
    return _coalesced(result)


def _merged(entries: list[Entry], room: _Room) -> list[Entry]:
    """Until they fit, merge entries that differ only in their rules.

    The first to go are those of namespaces that have many entries, and then those with the fewest namespaces.
    """
    held = Counter(namespace for entry in entries for namespace in entry.namespaces)
    count, size = len(entries), room.size(*entries)
    kept: list[Entry] = []
    merging: dict[Subscription, list[Entry]] = {}
    merged_bytes: dict[Subscription, int] = {}  # The most that the union of their rules can take.
    for entry in sorted(
        entries, key=lambda e: (-min(map(held.__getitem__, e.namespaces)), len(e.namespaces), _place(e))
    ):
        if count <= room.entries and size <= room.bytes:
            kept.append(entry)
            continue
        key = entry.subscription.key._replace(rules=())
        both = merged_bytes.get(key, 0) + rule_bytes(entry.subscription.rules)
        merged_bytes[key] = min(both, MAX_RULE_BYTES)
        if key in merging:
            count -= 1
            size -= room.empty(key) + both - merged_bytes[key]
        merging.setdefault(key, []).append(entry)
    for key, alike in merging.items():
        rules = union(rule for each in alike for rule in each.subscription.rules)
        rules = rules if rule_bytes(rules) <= MAX_RULE_BYTES else key.delivery.everything()
        (merged,) = _coalesced(each.changed(rules=()) for each in alike)
        kept.append(merged.changed(rules=rules))
    return _coalesced(kept)


def _shed(entries: list[Entry], room: _Room) -> Packed:
    """Until the entries fit, leave out the namespace that takes the most room."""
    size = room.size(*entries)
    empty = [room.empty(each.subscription) for each in entries]
    members = [len(each.namespaces) for each in entries]
    positions: dict[str, list[int]] = {}
    for position, entry in enumerate(entries):
        for namespace in entry.namespaces:
            positions.setdefault(namespace, []).append(position)
    weights = {
        name: sum(len(name) + empty[at] / members[at] for at in its) for name, its in positions.items()
    }
    left_out = set()
    for namespace in sorted(weights, key=lambda name: (weights[name], name), reverse=True):
        if size <= room.bytes:
            break
        left_out.add(namespace)
        for at in positions[namespace]:
            members[at] -= 1
            size -= text_bytes([namespace]) + (0 if members[at] else empty[at])
    return Packed(_without(entries, left_out), frozenset(left_out))


def _coalesced(entries: Iterable[Entry]) -> list[Entry]:
    """One entry for all that can share one."""
    sharing: dict[Subscription, list[Entry]] = {}
    for entry in entries:
        sharing.setdefault(entry.subscription.key, []).append(entry)
    return [
        Entry(
            key._replace(timeout=max(each.subscription.timeout for each in alike)),
            sorted(name for each in alike for name in each.namespaces),
        )
        for key, alike in sharing.items()
    ]


def _without(entries: list[Entry], left_out: Collection[str]) -> list[Entry]:
    rest = (Entry(each, [name for name in names if name not in left_out]) for each, names in entries)
    return [entry for entry in rest if entry.namespaces]


def _place(entry: Entry) -> tuple[Delivery, str, tuple[Rule, ...]]:
    """An entry's position. Direct entries come first, and no two of one namespace have the same."""
    return entry.subscription.delivery, entry.namespaces[0], entry.subscription.rules

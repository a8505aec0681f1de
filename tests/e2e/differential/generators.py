"""Random batches. Each takes a seeded `Random` and the control plane.

They keep clear of what docs/reference/differences.md lists, so any difference that they find is a fault.
"""

import json

from tests.e2e.differential import actions as do
from tests.e2e.differential.batches import SIZE, accepted_by, batch, conditional_hooks, creating
from tests.e2e.differential.case import mutator, validator
from tests.e2e.differential.conditions import when
from tests.support import odd_values, patches, random_expressions
from tests.support.backend import allow, patch
from tests.support.manifests import rule
from tests.support.patches import op


def conditions(random, plane):
    """Random expressions, each the one condition of a webhook."""
    expressions, texts = random_expressions.Expressions(random, plane.minor_version()), []
    while len(texts) < SIZE:
        candidates = [random_expressions.as_condition(expressions.any()) for _ in range(SIZE)]
        texts = list(dict.fromkeys(texts + accepted_by(plane, candidates)))[:SIZE]
    actions = {text: creating(random_expressions.SPEC, number) for number, text in enumerate(texts)}
    return batch(conditional_hooks(texts), actions)


_PAUSE = {"metadata": {"annotations": {"paused": "true"}}}
_REQUESTS = {
    **{
        f"{name} {version}": action
        for version in ("v1", "v2", "v3")
        for name, action in {
            "create": do.creating(do.widget(version)),
            "update": do.updating(_PAUSE, do.widget(version)),
            "status": do.updating({"status": {"phase": "Done"}}, do.widget(version), "/status"),
            "scale": do.scaling(version),
            "delete": do.after_creating(do.widget(version), "DELETE"),
        }.items()
    },
    "update a Pod": do.updating(_PAUSE, do.pod()),
    "a Pod's status": do.updating({"status": {"message": "up"}}, do.pod(), "/status"),
    "exec": do.execute,
    "evict": do.evict,
    "delete a ConfigMap": do.after_creating(do.config_map(), "DELETE"),
    "delete a collection": do.delete_collection,
    "apply": do.apply,
    **{f"autoscaler {each}": do.updating(_PAUSE, do.autoscaler(each)) for each in ("v1", "v2")},
    **{f"event {each}": do.recording_event(each) for each in ("v1", "events.k8s.io/v1")},
}
_RESOURCES = ["widgets", "widgets", "pods", "configmaps", "horizontalpodautoscalers", "events"]
_SUBRESOURCES = ["", "", "/status", "/scale", "/exec", "/eviction", "/*"]


def rules(random, plane):
    """Webhooks with random rules, and requests of every kind. Which of them is called, and with what?"""

    def some(*options):  # In the order given: versions are in the API server's own.
        chosen = random.sample(options, random.randint(1, min(3, len(options))))
        return ["*"] if random.random() < 0.3 else [each for each in options if each in chosen]

    def any_rule():
        names = [*dict.fromkeys(random.sample(_RESOURCES, random.randint(1, 3)))]
        patterns = [name + random.choice(_SUBRESOURCES) for name in (names if random.random() < 0.7 else "*")]
        groups = some(do.GROUP, "", "autoscaling", "events.k8s.io")
        return rule(patterns, some("CREATE", "UPDATE", "DELETE", "CONNECT"), groups, some("v1", "v2", "v3"))

    def any_hook():
        listed, policy = (
            [any_rule() for _ in range(random.randint(1, 3))],
            random.choice(["Exact", "Equivalent"]),
        )
        # The order of mutators that need different versions is a documented difference.
        kind = mutator if policy == "Exact" and random.random() < 0.5 else validator
        return kind(None, *listed, matchPolicy=policy)

    return batch([any_hook() for _ in range(16)], _REQUESTS)


_KEYS, _VALUES = ["tier", "Tier", "example.com/tier", "app"], ["", "gold", "Gold", "1"]


def selectors(random, plane):
    """Webhooks with random selectors, and objects whose labels are random, and change."""

    def labels(most):
        return {key: random.choice(_VALUES) for key in random.sample(_KEYS, random.randint(0, most))}

    def term():
        operator = random.choice(["In", "NotIn", "Exists", "DoesNotExist"])
        values = random.sample(_VALUES, random.randint(1, 3)) if "In" in operator else []
        return {"key": random.choice(_KEYS), "operator": operator, "values": values}

    def any_hook():
        selector = {
            "matchLabels": labels(random.choice([0, 0, 1])),
            "matchExpressions": [term() for _ in range(random.choice([0, 1, 1, 1, 2]))],
        }
        # A mutator that relabels changes what the later ones select.
        relabel = patch(op("add", "/metadata/labels", {"by": "mutator", **labels(3)}))
        if random.random() < 0.1:
            return mutator(relabel, rule("*", "CREATE UPDATE", "*"), objectSelector=selector)
        return random.choice([mutator, validator])(None, rule("*/*", "*", "*"), objectSelector=selector)

    def any_request():
        before, after = labels(4), dict.fromkeys(_KEYS) | labels(4)
        widget = do.widget(labels=before)
        pod = do.pod() | {"metadata": widget["metadata"]}
        name, action = random.choice(
            [
                (f"relabel to {after}", do.updating({"metadata": {"labels": after}}, widget)),
                (f"relabel a Pod to {after}", do.updating({"metadata": {"labels": after}}, pod)),
                ("delete", do.after_creating(widget, "DELETE")),
                ("scale", do.updating({"spec": {"replicas": 2}}, widget, "/scale")),
                ("exec", do.after_creating(pod, "POST", "/exec?command=ls&stdout=true")),
            ]
        )
        return f"from {before}, {name}", action

    return batch([any_hook() for _ in range(16)], _numbered(any_request() for _ in range(SIZE)))


_SCALARS = [odd_values.TEXTS[""], odd_values.INTS, odd_values.DOUBLES, [True, False, None]]
_PATHS = [
    *("size", "none", "new", "new", "nested", "nested/key", "nested/new", "nested/", "rows/0/id", "rows/-1"),
    *("items", "items/0", "items/1", "items/2", "items/-", "items/-1", "a~1b", "a\0b", "Größe", "new/0"),
    *("items/3", "items/-3", "items/01", "items/key", "none/key", "size/0", "new/key", "a~2", "rows/-/id"),
]


def json_patches(random, plane):
    """Random operations from a chain of two mutators. A validator sees the result."""

    def operation():
        name = random.choice(["add"] * 5 + ["replace", "replace", "remove", "copy", "copy", "move", "test"])
        path, source = (
            f"/spec/{random.choice(_PATHS[: random.choice([20, len(_PATHS)])])}" for _ in range(2)
        )
        if name in ("copy", "move"):
            return op(name, path, source=source)
        if name == "test":  # With no value, it makes the API server drop the connection.
            return op(name, path, random.choice([*patches.SPEC.values(), "a", "value"]))
        if name == "remove" or random.random() < 0.05:
            return op(name, path)
        return op(name, path, _odd(random, 2, _SCALARS))

    def patching(position):
        return lambda call: patch(*chains[int(call.object["metadata"]["labels"]["case"])][position])

    chains = [[[operation() for _ in range(random.randint(1, 2))] for _ in range(2)] for _ in range(SIZE)]
    return batch(
        [mutator(patching(0)), mutator(patching(1)), validator()],
        _numbered((json.dumps(chain), creating(patches.SPEC, number)) for number, chain in enumerate(chains)),
    )


_QUESTIONS = [
    *(f"type(object.spec.one) == {name}" for name in ("int", "double", "string", "list", "map", "null_type")),
    *(f"object.spec.one {operator} object.spec.other" for operator in ("==", "!=", "<", ">=", "in")),
    "object.spec.one == object.spec.copy",
    "object.spec.one + object.spec.one != object.spec.one",
    "size(object.spec.one) % 2 == 0",
    "size('%s'.format([object.spec.one])) % 2 == 0",
    "size('%s'.format([object.spec])) % 2 == 0",
    "object.spec.one.contains('b')",
    "object.spec.one.matches('[^a-z]$')",
    "object.spec.one.exists(each, type(each) == double || each == 'a')",
    "object.spec.one.isSorted()",
    "int(object.spec.one) % 2 == 0",
    "sets.intersects(object.spec.one, object.spec.other)",
]


def odd_objects(random, plane):
    """Objects of odd values, through a mutator that copies one, and conditions that look at them."""
    hooks = [mutator(patch(op("copy", "/spec/copy", source="/spec/one")))]
    hooks += [validator(allow(), **when(text), failurePolicy="Ignore") for text in _QUESTIONS]
    pools = [*_SCALARS, [2**63, 2**64 + 1, -(2**64), 10**30]]  # The API server rounds these to doubles.
    specs = [{"one": _odd(random, 3, pools), "other": _odd(random, 2, pools)} for _ in range(SIZE)]
    return batch(hooks, _numbered((json.dumps(spec), creating(spec, 0)) for spec in specs))


def _odd(random, depth, pools):
    texts = odd_values.TEXTS[""]
    kind = random.choice(["scalar", "scalar", "list", "map"]) if depth else "scalar"
    if kind == "list":
        return [_odd(random, depth - 1, pools) for _ in range(random.randint(0, 3))]
    if kind == "map":
        return {random.choice(texts): _odd(random, depth - 1, pools) for _ in range(random.randint(0, 3))}
    return random.choice(random.choice(pools))


def _numbered(named_actions):
    return {f"{number}: {name}": action for number, (name, action) in enumerate(named_actions)}

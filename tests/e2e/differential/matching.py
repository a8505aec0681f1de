"""Which requests reach a webhook: rules, operations, subresources, selectors and API versions."""

from tests.e2e.differential import actions as do
from tests.e2e.differential.case import Case, Expect, mutator, validator, widgets
from tests.support.backend import add_label, deny, patch
from tests.support.manifests import rule

CALLED, SKIPPED = Expect(403, "a", {"": None}), Expect(201, "")


def denying(*rules, **fields):
    return [validator(deny(), *rules, **fields)]


def _patterns():
    """Each pattern against a Pod's update, the update of its status, and an exec."""
    relabel = {"metadata": {"labels": {"new": "yes"}}}
    requests = {
        "pod": (do.updating(relabel, do.pod()), 200),
        "status": (do.updating({"status": {"message": "up"}}, do.pod(), "/status"), 200),
        "exec": (do.execute, 400),
    }
    for patterns, reached in {
        "pods": "pod",
        "*": "pod",
        "pods/*": "pod status exec",
        "*/*": "pod status exec",
        "pods/status": "status",
        "*/status": "status",
        "pods *": "pod",
        "* pods/exec": "pod exec",
        "secrets services/*": "",
    }.items():
        for name, (action, admitted) in requests.items():
            expect = Expect(403, "a") if name in reached.split() else Expect(admitted, "")
            yield Case(
                f"resources {patterns} on {name}", denying(rule(patterns, "UPDATE CONNECT")), expect, action
            )


def _term(operator, *values):
    return {"matchExpressions": [{"key": "tier", "operator": operator, "values": list(values)}]}


def _selectors():
    labels = {"gold": {"tier": "gold"}, "tin": {"tier": "tin"}, "unlabelled": {}}
    for name, selector, selected in [
        ("empty", {}, "gold tin unlabelled"),
        ("matchLabels", {"matchLabels": {"tier": "gold"}}, "gold"),
        ("In", _term("In", "gold", "silver"), "gold"),
        ("NotIn", _term("NotIn", "gold"), "tin unlabelled"),
        ("Exists", _term("Exists"), "gold tin"),
        ("DoesNotExist", _term("DoesNotExist"), "unlabelled"),
        ("of two terms", {"matchLabels": {"tier": "gold"}, **_term("NotIn", "gold")}, ""),
    ]:
        for kind, each in labels.items():
            expect = CALLED if kind in selected.split() else SKIPPED
            action = do.creating(do.widget(labels=each))
            yield Case(f"selector {name} on {kind}", denying(objectSelector=selector), expect, action)


GOLD = {"matchLabels": {"tier": "gold"}}
GOLDEN = do.widget(labels={"tier": "gold"})
BIG = "x" * 1_200_000
SET_SIZE = patch({"op": "add", "path": "/spec/size", "value": 9})
SET_REPLICAS = patch({"op": "add", "path": "/spec/replicas", "value": 9})
IN_V2 = do.creating(do.widget("v2"))


def _autoscalers(version):
    return rule("horizontalpodautoscalers", "CREATE", "autoscaling", version)


CASES = [
    *_patterns(),
    *_selectors(),
    Case("another group", denying(rule("widgets", "CREATE", "other.example")), SKIPPED),
    Case("another operation", denying(widgets("UPDATE DELETE")), SKIPPED),
    Case("any group", denying(rule("widgets", "CREATE", "*")), CALLED),
    Case("any version", denying(widgets(versions="*")), CALLED, IN_V2),
    Case("everything", denying(rule("*/*", "*", "*", "*")), CALLED),
    Case("the second rule", denying(rule("secrets"), widgets()), CALLED),
    Case("two rules that match call once", denying(widgets(), widgets("*", "*")), CALLED),
    Case("any scope", denying({**widgets(), "scope": "*"}), CALLED),
    Case("create", [validator()], Expect(201, "a", {"spec": do.SPEC})),
    Case("update", [validator(None, widgets("UPDATE"))], Expect(200, "a", {"spec.size": 2}), do.update),
    Case("update denied", denying(widgets("UPDATE")), Expect(403, "a", {"spec.size": 1}), do.update),
    Case(
        "update patched",
        [mutator(SET_SIZE, widgets("UPDATE"))],
        Expect(200, "a", {"spec.size": 9}),
        do.update,
    ),
    Case("delete", [validator(None, widgets("DELETE"))], Expect(200, "a", {"": None}), do.delete),
    Case("delete denied", denying(widgets("DELETE")), Expect(403, "a", {"spec.size": 1}), do.delete),
    Case(
        "delete through a mutator",
        [mutator(None, widgets("DELETE"))],
        Expect(200, "a", {"": None}),
        do.delete,
    ),
    Case(
        "delete of a collection",
        denying(widgets("DELETE")),
        Expect(403, "a", {"spec.size": 1}),
        do.delete_collection,
    ),
    Case(
        "connect", [validator(None, rule("pods/exec", "CONNECT"))], Expect(400, "a", says="host"), do.execute
    ),
    Case(
        "connect patched",
        [
            mutator(patch({"op": "add", "path": "/command", "value": ["id"]}), rule("pods/exec", "CONNECT")),
            validator(lambda call: deny(f"ran {call.object['command']}"), rule("pods/exec", "CONNECT")),
        ],
        Expect(403, "ab", says="ran ['id']"),
        do.execute,
    ),
    Case("any operation", [validator(None, widgets("*"))], Expect(200, "aa"), do.delete),
    Case("eviction", denying(rule("pods/eviction")), Expect(403, "a", {"kind": "Pod"}), do.evict),
    Case("server-side apply", [mutator(SET_SIZE)], Expect(201, "a", {"spec.size": 9}), do.apply),
    Case(
        "status patched",
        [
            mutator(
                patch({"op": "add", "path": "/status/phase", "value": "Seen"}),
                widgets("UPDATE", "widgets/status"),
            )
        ],
        Expect(200, "a", {"status.phase": "Seen"}),
        do.update_status,
    ),
    Case(
        "dry run",
        [mutator(SET_SIZE), validator(sideEffects="NoneOnDryRun")],
        Expect(201, "ab", {"": None}),
        do.creating(do.widget(), "?dryRun=All"),
    ),
    Case("dry run denied", denying(), CALLED, do.creating(do.widget(), "?dryRun=All")),
    Case(
        "object over 1 MB",
        [
            mutator(SET_SIZE, widgets("UPDATE")),
            mutator(add_label, widgets("UPDATE")),
            validator(None, widgets("UPDATE")),
        ],
        Expect(200, "abc", {"spec": {"blob": BIG, "size": 9}, "metadata.labels.mutated": "true"}),
        do.updating({"spec": {"size": 2}}, do.widget(spec={"blob": BIG})),
    ),
    Case(
        "patch over 1 MB",
        [mutator(patch({"op": "add", "path": "/spec/blob", "value": BIG})), mutator()],
        Expect(201, "ab", {"spec.blob": BIG}),
    ),
    Case(
        "selector on the old object",
        denying(widgets("UPDATE"), objectSelector=GOLD),
        Expect(403, "a"),
        do.updating({"metadata": {"labels": None}}, GOLDEN),
    ),
    Case(
        "selector on the new object",
        denying(widgets("UPDATE"), objectSelector=GOLD),
        Expect(403, "a"),
        do.updating({"metadata": {"labels": {"tier": "gold"}}}),
    ),
    Case(
        "selector on delete",
        denying(widgets("DELETE"), objectSelector=GOLD),
        Expect(403, "a"),
        do.after_creating(GOLDEN, "DELETE"),
    ),
    Case(
        "selector on a null old object",
        denying(objectSelector=_term("DoesNotExist")),
        SKIPPED,
        do.creating(GOLDEN),
    ),
    Case(
        "selector on a null object",
        denying(widgets("DELETE"), objectSelector=_term("DoesNotExist")),
        Expect(200, ""),
        do.after_creating(GOLDEN, "DELETE"),
    ),
    Case(
        "selector on options with no metadata",
        denying(rule("pods/exec", "CONNECT"), objectSelector=_term("DoesNotExist")),
        Expect(400, ""),
        do.execute,
    ),
    Case(
        "selector on a scale",
        denying(widgets("UPDATE", "widgets/scale"), objectSelector=_term("DoesNotExist")),
        Expect(403, "a"),
        do.updating({"spec": {"replicas": 2}}, GOLDEN, "/scale"),
    ),
    Case("another version is converted", denying(), Expect(403, "a", versions="v1"), IN_V2),
    Case(
        "another version is patched",
        [mutator(SET_SIZE)],
        Expect(201, "a", {"spec.size": 9}, versions="v1"),
        IN_V2,
    ),
    Case("another version under Exact", denying(matchPolicy="Exact"), SKIPPED, IN_V2),
    Case("the same version under Exact", denying(matchPolicy="Exact"), CALLED),
    Case(
        "the version asked wins", denying(widgets(versions="v1 v2")), Expect(403, "a", versions="v2"), IN_V2
    ),
    Case(
        "two other versions call once",
        [validator(None, widgets(versions="v1 v3"))],
        Expect(201, "a", versions="v1"),
        IN_V2,
    ),
    Case(
        "an unserved version is passed over",
        denying(widgets(versions="v9 v3")),
        Expect(403, "a", versions="v3"),
        IN_V2,
    ),
    Case("only an unserved version", denying(widgets(versions="v9")), SKIPPED),
    Case(
        "another version of any group",
        denying(rule("widgets", "CREATE", "*")),
        Expect(403, "a", versions="v1"),
        IN_V2,
    ),
    Case(
        "each webhook gets its own version once",
        [validator(None, widgets(versions=version)) for version in ("v1", "v2", "v3")],
        Expect(201, "abc", versions="v1 v2 v3"),
        IN_V2,
    ),
    Case(
        "a patch carries over to another version",
        [mutator(SET_SIZE, widgets(versions="v2")), mutator(add_label)],
        Expect(201, "ab", {"spec.size": 9, "metadata.labels.mutated": "true"}, versions="v2 v1"),
        IN_V2,
    ),
    Case(
        "delete through another version",
        denying(widgets("DELETE")),
        Expect(403, "a", versions="v1"),
        do.after_creating(do.widget("v3"), "DELETE"),
    ),
    *(
        Case(
            f"scale through {version}",
            [
                mutator(SET_REPLICAS, widgets("UPDATE", "widgets/scale")),
                validator(None, widgets("UPDATE", "widgets/scale")),
            ],
            Expect(200, "ab", {"spec.replicas": 9}, versions="v1 v1"),
            do.scaling(version),
        )
        for version in ("v1", "v2")
    ),
    *(
        Case(
            f"autoscaler {wanted} through {asked}",
            [mutator(add_label, _autoscalers(wanted)), validator(None, _autoscalers(wanted))],
            Expect(201, "ab", {"metadata.labels.mutated": "true"}, versions=f"{wanted} {wanted}"),
            do.creating(do.autoscaler(asked)),
        )
        for wanted in ("v1", "v2")
        for asked in ("v1", "v2")
    ),
    *(
        Case(
            f"events of {groups} through {asked}",
            [
                mutator(add_label, rule("events", "CREATE", groups)),
                validator(None, rule("events", "CREATE", groups)),
            ],
            Expect(201, "ab", {"metadata.labels.mutated": "true"}),
            do.recording_event(asked),
        )
        for groups in ([""], ["events.k8s.io"], ["", "events.k8s.io"])
        for asked in ("v1", "events.k8s.io/v1")
    ),
]

"""Which mutators each mutating endpoint runs, for a write and for a scan."""

import pytest

from proxy.model import findings
from tests.support.backend import add_label, allow
from tests.support.manifests import webhook
from tests.support.site import review

AGAIN = {"reinvocationPolicy": "IfNeeded"}
SCAN = {"dryRun": True, "options": {"fieldManager": findings.FIELD_MANAGER}}
PATHS = ["/mutate", "/mutate/once", "/mutate/reinvoked"]


@pytest.mark.parametrize(
    ("letters", "calls"),
    [
        ("ab", ["ab", "ab", ""]),
        ("AB", ["ABA", "", "ABA"]),
        ("aB", ["aB", "a", "B"]),
        ("Ab", ["AbA", "Ab", "A"]),
        ("aBcD", ["aBcDB", "aBc", "BDB"]),
    ],
)
def test_order_is_kept_and_a_never_mutator_has_one_endpoint(team, letters, calls):
    """A capital is `IfNeeded`. Each sets a label of its own."""
    for letter in letters:
        team.backend.behaviours[f"/{letter}"] = lambda call: add_label(call, call.path[1:])
    team.serve(
        mutating=[
            webhook(f"/{each}", name=each.lower(), **AGAIN if each.isupper() else {}) for each in letters
        ]
    )
    for path, expected in zip(PATHS, calls, strict=True):
        team.backend.calls.clear()
        assert team.site.ask(path, review(team.namespace))["allowed"]
        assert "".join(call.path[1:] for call in team.backend.calls) == expected


def scanned(team, *paths):
    responses = [team.site.ask(path, review(team.namespace, **SCAN)) for path in paths]
    report = findings.decode(each for response in responses for each in response["warnings"])
    outcomes = {each.webhook.partition(".")[0]: each.outcome for each in report.findings}
    return all(each["allowed"] for each in responses), outcomes, report.complete


def test_a_scan_is_complete_once_every_entry_has_answered(team):
    hooks = [webhook("/allow"), webhook("/label", **AGAIN)]
    team.serve(mutating=hooks, validating=[webhook("/deny", enforcement="Audit")])
    whole = (True, {"label": "patched", "deny": "would_deny"}, True)
    assert scanned(team, "/mutate", "/validate") == scanned(team, *PATHS[1:], "/validate") == whole
    assert [scanned(team, path, "/validate")[2] for path in PATHS[1:]] == [False, False]


@pytest.mark.parametrize("path", PATHS[:2])
def test_a_scan_that_a_mutator_denies_is_denied_and_still_hears_from_all(team, path):
    team.serve(mutating=[webhook("/deny"), webhook("/label", **AGAIN)], validating=[webhook("/error")])
    assert scanned(team, path) == (False, {"deny": "denied", "label": "patched", "error": "error"}, True)


def test_a_denial_in_the_second_entry_does_not_answer_for_the_first(team):
    team.serve(mutating=[webhook("/label"), webhook("/deny", **AGAIN)])
    assert scanned(team, PATHS[2]) == (False, {"deny": "denied"}, False)
    assert scanned(team, *PATHS[1:]) == (False, {"label": "patched", "deny": "denied"}, True)


def test_a_backend_cannot_forge_a_scans_report_and_only_a_dry_run_gets_one(team):
    forged = findings.encode([findings.Finding("other", "forged", "validating", "denied")], [], 0)
    team.backend.behaviours["/forge"] = lambda call: allow(warnings=forged)
    team.serve(validating=[webhook("/forge"), webhook("/deny", enforcement="Audit")])
    assert scanned(team, "/validate") == (True, {"deny": "would_deny"}, True)
    assert team.validate(**SCAN | {"dryRun": False})["warnings"] == forged

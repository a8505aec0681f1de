"""Trying a validating webhook on live traffic."""

import pytest

from tests.support.backend import deny
from tests.support.installation import entries_for
from tests.support.manifests import webhook
from tests.support.waiting import eventually

TRIALS = [("/deny", "would_deny", "denied by the backend"), ("/error", "would_fail", "HTTP status 500")]


def audited(tenant, response, key):
    """The value of the proxy's audit annotation with this key."""
    audit_id = response.headers["Audit-Id"]
    (event,) = eventually(lambda: [e for e in tenant.plane.audit_events() if e["auditID"] == audit_id])
    (value,) = [value for name, value in event["annotations"].items() if name.endswith(f".dev/{key}")]
    return value


@pytest.mark.parametrize(("path", "outcome", "cause"), TRIALS)
@pytest.mark.parametrize("enforcement", ["Warn", "Audit"])
def test_a_trial_admits_the_write_and_records_what_would_have_happened(
    tenant, proxy, enforcement, path, outcome, cause
):
    tenant.route(validating=[webhook(path, enforcement=enforcement)])
    response = tenant.create()
    assert response.status == 201
    recorded = audited(tenant, response, outcome.replace("_", "-"))
    assert cause in recorded
    assert f"{tenant.namespace}/route" in recorded
    assert response.warnings == (
        [f"{outcome.replace('_', ' ')}: {recorded}"] if enforcement == "Warn" else []
    )
    assert proxy.metric("backend_calls_total", namespace=tenant.namespace, outcome=outcome) == 1


def test_audit_shows_the_user_nothing_of_the_backend_and_warn_shows_it_on_one_line(tenant):
    tenant.backend.behaviours["/noisy"] = lambda call: {**deny("one\ntwo"), "warnings": ["its own"]}
    tenant.route(validating=[webhook("/noisy", enforcement="Audit")])
    assert tenant.create().warnings == []
    tenant.route(validating=[webhook("/noisy", enforcement="Warn")])
    own, denial = tenant.create().warnings
    assert own == "its own"
    assert denial.endswith("one two")


def test_a_trial_with_a_broken_condition_blocks_nothing(tenant):
    broken = [{"name": "broken", "expression": "object.missing == 1"}]
    tenant.route(validating=[webhook("/deny", enforcement="Warn", matchConditions=broken), webhook("/allow")])
    response = tenant.create()
    assert response.status == 201
    assert 'match condition "broken"' in response.warnings[0]
    assert [call.path for call in tenant.backend.calls] == ["/allow"]


def test_a_trial_never_makes_its_namespace_strict_and_never_softens_another_webhook(tenant):
    trials = [webhook("/error", enforcement="Warn"), webhook("/garbage", enforcement="Audit")]
    tenant.route(validating=trials)
    assert {entry["failurePolicy"] for entry in entries_for(tenant)} == {"Ignore"}

    tenant.route(validating=[*trials, webhook("/deny")])
    assert {entry["failurePolicy"] for entry in entries_for(tenant)} == {"Fail"}
    response = tenant.create()
    assert (response.status, len(response.warnings)) == (403, 1)
    assert "error.example.com" not in response.message

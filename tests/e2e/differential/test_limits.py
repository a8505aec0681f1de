"""The proxy's limits on time and size, and self-recovery, beside native webhooks on the shared cluster."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.backend import Reply
from tests.support.manifests import BACKEND_PORT, config_map, pod, rule, service, webhook


def test_three_silent_ignore_mutators_leave_a_healthy_fail_one_its_say(new_tenant):
    silent = [webhook("/hang", name=f"{each}.example.com", failurePolicy="Ignore") for each in "abc"]
    hooks, sides = [*silent, webhook("/label")], (new_tenant(), new_tenant())
    sides[1].route(mutating=hooks)
    with sides[0].natively("mutating", hooks), ThreadPoolExecutor(2) as pool:
        stored = list(pool.map(lambda side: side.create().ok(), sides))
    assert [each["metadata"]["labels"] for each in stored] == [{"mutated": "true"}] * 2
    assert [len(side.backend.calls_to("/hang")) for side in sides] == [3, 3]


def test_two_backends_that_are_down_block_each_others_pods_only_natively(new_tenant):
    def statuses(tenant):
        tenant.backend.stop()
        return [tenant.create(pod(labels={"app": app})).status for app in ("backend", "second", "shop")]

    native, routed, hooks = new_tenant(), new_tenant(), [webhook("/allow", rule("pods"))]
    routed.create(service(routed.namespace, "second")).ok()
    routed.route(validating=hooks)
    routed.route("second", backend={"service": {"name": "second", "port": BACKEND_PORT}}, validating=hooks)
    with native.natively("validating", hooks):
        assert (statuses(native), statuses(routed)) == ([500, 500, 500], [201, 201, 500])


def test_a_writer_who_makes_the_answer_too_large_is_still_denied_under_ignore(new_tenant):
    def quoting(call):
        answer = call.answer({"allowed": False, "status": {"code": 403}})
        return Reply(answer | {"quoted": call.object["data"]["text"] * 5})

    native, routed, hooks = new_tenant(), new_tenant(), [webhook("/quote", failurePolicy="Ignore")]
    for tenant in (native, routed):
        tenant.backend.behaviours["/quote"] = quoting
    routed.route(validating=hooks)
    with native.natively("validating", hooks):
        answers = [each.create(config_map(data={"text": "x" * 1_000_000})) for each in (native, routed)]
    assert [each.status for each in answers] == [403, 500]
    assert "--max-answer-bytes" in answers[1].message

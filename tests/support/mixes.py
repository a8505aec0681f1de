"""Generated mixes of webhooks, backend behaviours, load and tiny budgets, to test the verdict rule with.

Each write says what every webhook will do with it, so its right verdict is known in advance.
"""

import json
import random
from typing import NamedTuple

from tests.support.backend import allow, deny, patch
from tests.support.manifests import config_map, webhook

TIMEOUT = 2
ANSWERS, FAILS = ("allows", "allows slowly", "patches"), ("errs", "hangs")
# A backend's slow answer takes this long, which a queue of two or three pushes past the request's deadline.
SLOW_SECONDS = 0.6


class Write(NamedTuple):
    at: float  # Seconds from the start.
    obj: dict
    is_controller: bool
    seconds: int | None  # A deadline of the writer's own.

    def behaviour(self, hook):
        return json.loads(self.obj["data"]["plan"])[hook["path"]]


class Mix(NamedTuple):
    enforced: dict  # Lists of webhooks by their type.
    on_trial: dict
    budgets: dict  # As the fields of a policy.
    writes: list

    def hooks(self, with_trials=True):
        """Trials stand between the enforced webhooks, whose order stays."""
        trials = self.on_trial if with_trials else {}
        lists = {type_: hooks + trials.get(type_, []) for type_, hooks in self.enforced.items()}
        return {type_: sorted(hooks, key=lambda each: each["name"]) for type_, hooks in lists.items()}

    def check(self, write, code):
        """`code` is 201 if the write was admitted."""
        labels = write.obj["metadata"]["labels"]
        met = [
            (write.behaviour(hook), hook["failurePolicy"])
            for hooks in self.enforced.values()
            for hook in hooks
            if hook.get("objectSelector", {}).get("matchLabels", {}).items() <= labels.items()
        ]
        may_pass = all(does in ANSWERS or (does in FAILS and policy == "Ignore") for does, policy in met)
        # The API server answers 504 when the writer's own deadline ends first.
        try_again = (429, 504) if write.seconds else (429,)
        assert (code in (201, *try_again)) if may_pass else code != 201, (code, met, self.budgets)


def behave(path, obj):
    """The seconds that the call takes, and its response. None is an HTTP error."""
    does = json.loads(obj["data"]["plan"])[path]
    seconds = 10 * TIMEOUT if does == "hangs" else SLOW_SECONDS if does.endswith("slowly") else 0
    if does == "patches" and path.startswith("/mutating"):
        return seconds, patch({"op": "add", "path": f"/data/{path[1:]}", "value": "x" * 2000})
    return seconds, None if does == "errs" else deny() if does.startswith("denies") else allow()


def generate(seed):
    rng = random.Random(seed)

    def hooks(type_, suffix, most, **fields):
        return [
            webhook(
                f"/{type_}-{number}{suffix}",
                timeoutSeconds=TIMEOUT,
                failurePolicy=rng.choice(["Ignore", "Ignore", "Fail"]),
                **rng.choice([{}, {}, {"objectSelector": {"matchLabels": {"tier": "gold"}}}]),
                **rng.choice([{}, {"admissionReviewVersions": ["v1beta1"]}]),
                **{key: rng.choice(values) for key, values in fields.items()},
            )
            for number in range(rng.randint(0, most))
        ]

    enforced = {"mutating": hooks("mutating", "", 3, reinvocationPolicy=["Never", "IfNeeded"])}
    enforced["validating"] = hooks("validating", "", 6)
    on_trial = {type_: hooks(type_, "-trial", 6, enforcement=["Warn", "Audit"]) for type_ in enforced}
    # Some backends are healthy, some meet a few bad objects, and some hang so often that their breakers open.
    weights = {
        hook["path"]: rng.choice([(9, 3, 3, 1, 1, 0, 0), (9, 2, 2, 1, 1, 1, 1), (1, 0, 0, 0, 1, 0, 9)])
        for lists in (enforced, on_trial)
        for each in lists.values()
        for hook in each
    }

    def write():
        kinds = [*ANSWERS, "denies", "denies slowly", *FAILS]
        plan = {path: rng.choices(kinds, each)[0] for path, each in weights.items()}
        data = {"plan": json.dumps(plan), "text": "x" * rng.choice([0, 0, 20_000])}
        obj = config_map(labels={"tier": rng.choice(["gold", "tin"])}, data=data)
        return Write(
            rng.uniform(0, rng.choice([0.05, 6])), obj, rng.random() < 0.3, rng.choice([None] * 4 + [1])
        )

    budgets = {
        "maxCalls": rng.choice([1, 2, 5, 16, 512]),
        "maxBufferedBytes": rng.choice([100_000, 300_000, 100_000_000]),
        "maxPatchShare": rng.choice([0.01, 0.25]),
    }
    return Mix(enforced, on_trial, budgets, [write() for _ in range(rng.choice([3, 12, 30]))])

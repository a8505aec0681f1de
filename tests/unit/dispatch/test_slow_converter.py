import json
from types import SimpleNamespace

from proxy.backend.pool import Pool
from proxy.budgets import share
from proxy.dispatch import conversion
from proxy.model.conversion import Review
from proxy.routing.policy import OptIn, Policy
from tests.support.dispatch import Dispatch, context, routed

CRD = "orders.shop.example"


async def test_a_converter_that_is_always_just_in_time_is_skipped_as_well(tmp_path, monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(share, "time", clock)
    monkeypatch.setattr(conversion, "time", clock)
    objects = [
        each for namespace in ("home", "team") for each in routed(namespace, conversion=[{"crd": CRD}])
    ]
    dispatch = Dispatch(tmp_path, objects, Policy(opt_ins=[OptIn.parse(f"{CRD}=home,team")]))
    order = {"apiVersion": "shop.example/v1", "kind": "Order", "metadata": {"namespace": "team"}}
    envelope = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview"}
    request = {"uid": "1", "desiredAPIVersion": order["apiVersion"], "objects": [order]}
    asked = []

    async def post(self, *_):
        asked.append(self.endpoint.hostname.split(".")[1])
        clock.now += 0.9
        response = {"uid": "1", "result": {"status": "Success"}, "convertedObjects": [order]}
        return json.dumps(envelope | {"response": response}).encode()

    monkeypatch.setattr(Pool, "post", post)
    clock.now = context(60).deadline  # Ahead of the real clock, which times the calls.
    for _ in range(10):
        received = Review(json.dumps(envelope | {"request": request}).encode())
        assert (await dispatch.conversion.convert(received, context(600))).converted_objects
    assert asked == ["team"] * 7 + ["home", "home"] * 3  # There and back.
    assert "steadily slow" in dispatch.failures[0]

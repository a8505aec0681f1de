import os
import resource
import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from proxy.certs import pki
from tests.support.certificates import client_identity, identity
from tests.support.client import Client
from tests.support.manifests import webhook
from tests.support.process import Process
from tests.support.proxy import COMMAND
from tests.support.site import Site, failure_in, review
from tests.support.waiting import eventually

KEPT = "keeping the last good certificates"


def answers(client):
    try:
        return client.post("/validate", review("team-a")).ok()["response"]["allowed"]
    except OSError:
        return False


def test_a_new_certificate_serves_new_connections_and_spares_open_ones(new_site):
    site = new_site()
    proxy, renewed = site.proxy, identity("127.0.0.1")
    assert answers(site.client)
    renewed.write(site.directory / "proxy-tls")
    eventually(lambda: answers(proxy.client(renewed.ca)))
    assert not answers(proxy.client())
    assert answers(site.client)
    expiry = pki.expiry(renewed.pair.certificate).timestamp()
    assert proxy.metric("certificate_expiry_timestamp_seconds") == expiry


def test_no_connection_is_lost_while_the_certificate_changes(new_site):
    site = new_site()
    proxy, done = site.proxy, threading.Event()
    renewals = [identity("127.0.0.1") for _ in range(3)]
    bundle = proxy.ca + b"".join(each.ca for each in renewals)

    def keep_connecting():
        results, client = [], proxy.client(bundle)
        while not done.is_set():
            results.append(answers(client))
            client.close()
        return results

    with ThreadPoolExecutor() as pool:
        streams = [pool.submit(keep_connecting) for _ in range(3)]
        try:
            for renewed in renewals:
                renewed.write(site.directory / "proxy-tls")
                eventually(lambda ca=renewed.ca: answers(proxy.client(ca)))
        finally:
            done.set()
    assert {result for stream in streams for result in stream.result()} == {True}


def test_bad_certificate_files_keep_the_last_good_pair(new_site):
    site = new_site()
    key = site.directory / "proxy-tls" / "tls.key"
    damages = [lambda: key.write_bytes(identity("other").pair.key), lambda: key.write_text(""), key.unlink]
    for count, damage in enumerate(damages):
        damage()
        [entry] = eventually(lambda count=count: site.proxy.logs(KEPT)[count:])
        assert str(key) in entry["cause"]
        assert answers(site.proxy.client())


def test_client_ca_admits_only_its_own_clients_and_is_reloaded(new_site, tmp_path):
    def caller(name, certified):
        client = site.proxy.client()
        client.context.load_cert_chain(*certified.write(tmp_path / name)[:2])
        return client

    first, second, trusted = client_identity(), client_identity(), tmp_path / "client-ca.crt"
    trusted.write_bytes(first.ca)
    site = new_site("--client-ca", trusted)
    assert answers(caller("first", first))
    assert not answers(caller("second", second))
    assert not answers(site.client)
    eventually(lambda: len(site.proxy.logs("TLS handshake failed")) == 2)

    trusted.write_bytes(second.ca)
    eventually(lambda: answers(caller("second", second)))
    assert not answers(caller("first", first))
    assert site.proxy.ready  # The probes need no certificate.


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can lower another process's limits")
def test_it_accepts_again_after_running_out_of_descriptors(new_site):
    proxy = new_site().proxy
    resource.prlimit(proxy.pid, resource.RLIMIT_NOFILE, (64, 64))
    with ExitStack() as callers:
        for _ in range(64):
            callers.enter_context(socket.create_connection((proxy.host, proxy.port)))
        eventually(lambda: proxy.logs("cannot accept connections"))
    assert answers(proxy.client())


@pytest.mark.parametrize(("command", "status"), [("serve", 0), ("canary", 143), ("release", 143)])
def test_sigterm_has_a_handler_before_any_library_is_imported(tmp_path, command, status):
    """A container's PID 1 never gets a signal that has none. Any other process would be killed by it."""
    for library in ("aiohttp", "msgspec", "pydantic"):
        (tmp_path / f"{library}.py").write_text("import time; print('importing', flush=True); time.sleep(99)")
    with Process([COMMAND, command], tmp_path / "log", env=os.environ | {"PYTHONPATH": tmp_path}) as process:
        process.wait_until(lambda: "importing" in process.output)
        assert process.terminate() == status


def test_the_first_condition_waits_for_no_worker_to_start(tmp_path):
    """On a slow node, that takes longer than the API server waits."""
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys, time\n"
        "proxy = os.getppid()\n"
        "while 'proxy.cel.worker' in sys.orig_argv and os.path.exists(os.environ['HOLD']):\n"
        "    time.sleep(0.05) if os.getppid() == proxy else os._exit(0)\n"
    )
    (hold := tmp_path / "hold").touch()
    with Site(tmp_path, environment={"PYTHONPATH": tmp_path, "HOLD": hold}, wait=False) as site:
        proxy = site.proxy
        with Client(proxy.host, proxy.wait_until(lambda: proxy.logs("starting"))[0]["metrics_port"]) as probe:
            assert probe.get("/readyz").text.strip() == "waiting for a worker to start"
        hold.unlink()
        proxy.wait_ready()
        hold.touch()  # No other worker ever starts.
        condition = {"name": "always", "expression": "'a' + 'b' != ''"}  # It needs a worker.
        team = site.team().serve(validating=[webhook("/deny", matchConditions=[condition])])
        assert "denied by the backend" in failure_in(team.validate(), 403)


def test_after_sigterm_it_is_unready_but_serves_and_sheds_connections(new_site):
    site = new_site("--shutdown-delay=600")
    assert site.client.post("/validate", review("team-a")).headers["Connection"] is None
    site.proxy.signal(signal.SIGTERM)
    eventually(lambda: not site.proxy.ready)
    assert site.proxy.health.get("/healthz").status == 200
    for client in (site.client, site.proxy.client()):
        eventually(lambda c=client: c.post("/validate", review("team-a")).headers["Connection"] == "close")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)
def test_reviews_in_flight_are_finished_before_it_exits_0(new_site, number):
    site = new_site()
    condition = {"name": "always", "expression": "'a' + 'b' != ''"}  # It needs a worker.
    hooks = [webhook("/hang", timeoutSeconds=30), webhook("/deny", matchConditions=[condition])]
    team = site.team().serve(mutating=hooks)
    assert answers(site.client)  # This connection stays open and idle.
    with ThreadPoolExecutor() as pool:
        in_flight = pool.submit(team.mutate)
        eventually(lambda: team.backend.calls)
        site.proxy.signal(number)
        eventually(lambda: not answers(site.proxy.client()))
        team.backend.released.set()
        assert "denied by the backend" in failure_in(in_flight.result(), 403)
    assert site.proxy.wait() == 0
    assert len(site.proxy.logs()) == len(site.proxy.output.splitlines())

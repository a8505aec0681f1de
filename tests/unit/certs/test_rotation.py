import asyncio
import time

import pytest

from proxy.model.configuration import ca_of
from tests.support.certificates import identity
from tests.support.clock import on_fake_clock, until
from tests.support.memory_install import ENTRIES, GUARD, VALIDATING, installed


def with_own_ca(install, directory):
    serving = identity("webhook-proxy.webhook-proxy.svc")
    certificate, key, ca = serving.write(directory)
    return install.start(tls_cert=certificate, tls_key=key, tls_ca=ca), serving.ca


def bundle_in(configuration):
    return ca_of(configuration["webhooks"][0]["clientConfig"])


@pytest.fixture(autouse=True)
def files_stay_as_they_are(monkeypatch):
    monkeypatch.setattr("proxy.manifests.polling.INTERVAL_SECONDS", 10**6)


@on_fake_clock
async def test_a_ca_stays_for_as_long_as_a_replica_serves_under_it_and_three_minutes_at_most_beyond(tmp_path):
    async with installed() as install:
        (old, old_ca), (new, new_ca) = (with_own_ca(install, tmp_path / name) for name in "ab")
        await until(lambda: old.ready and new.ready)
        since = len(install.history)
        await asyncio.sleep(390)
        guards = [each for _, _, each in install.history[since:] if each["metadata"]["name"] == GUARD]
        assert guards and all(old_ca in bundle_in(each) and new_ca in bundle_in(each) for each in guards)

        old.task.cancel()
        await asyncio.sleep(130)
        assert old_ca in bundle_in(install.get(VALIDATING, GUARD))
        await asyncio.sleep(55)
        guard = install.get(VALIDATING, GUARD)
        assert (bundle_in(guard), guard["metadata"]["annotations"]) == (new_ca, {})
        await asyncio.sleep(200)
        assert install.get(VALIDATING, GUARD) == guard


@on_fake_clock
async def test_a_new_ca_is_used_three_seconds_after_the_entries_trust_it():
    async with installed() as install:
        install.route("team")
        replica = install.start()
        await until(lambda: replica.ready)
        await asyncio.sleep(10)
        install.delete("secrets", "webhook-proxy-tls", "webhook-proxy")
        await until(lambda: len(replica.certificates) == 2)
        entries = [each for each in install.writes(VALIDATING) if isinstance(each.body, list)]
        assert 3 <= time.monotonic() - entries[-1].at < 3.1
        assert bundle_in(install.get(VALIDATING, ENTRIES)).count(b"BEGIN") == 2

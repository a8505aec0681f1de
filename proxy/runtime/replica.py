"""One running proxy: its parts wired together, from start to SIGTERM."""

import asyncio
import gc
import logging
import signal
import socket
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress

import aiofastnet
import uvloop

from proxy import __version__
from proxy.budgets.budget import Budgets
from proxy.budgets.share import Share
from proxy.cel.workers import Workers
from proxy.certs import pki, tls
from proxy.certs.files import CertificateFiles, ca_bundle, key_pair
from proxy.dispatch.admission import Admission
from proxy.dispatch.backends import Backends
from proxy.dispatch.conditions import MatchConditions
from proxy.dispatch.conversion import Conversion
from proxy.dispatch.recovery import SelfRecovery
from proxy.model.messages import CommandError
from proxy.routing.table import RouteTable
from proxy.runtime import tuning
from proxy.runtime.manager import Job, Manager, Stage
from proxy.runtime.settings import Settings
from proxy.runtime.wiring import Parts, Source
from proxy.server.connections import Connections
from proxy.server.listener import Listener, bind
from proxy.server.monitoring import HANDSHAKES_AT_ONCE, HANDSHAKES_PER_SECOND, Monitoring, MonitoringServer
from proxy.server.reviews import Reviews
from proxy.sources.files import FileSource
from proxy.telemetry import calls, logs, tracing
from proxy.telemetry.metrics import CallMetrics, Metrics
from proxy.trust.overlap import Overlap

log = logging.getLogger(__name__)


def main(settings: Settings) -> None:
    logs.configure(settings.log_level)
    tuning.prepare_process()
    try:
        with asyncio.Runner(loop_factory=aiofastnet.loop_factory(uvloop.new_event_loop)) as runner:
            runner.run(_Replica(settings).run())
    except* CommandError as errors:
        raise CommandError(errors.exceptions[0]) from None


class _Replica:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._metrics = Metrics()
        self._stopping = asyncio.Event()
        self._pair: tls.KeyPair | None = None
        self._client_ca: bytes | None = None
        self._certificates_changed = asyncio.Event()
        self._listeners: dict[socket.socket, Listener] = {}  # The HTTPS ports.
        self._listening = asyncio.Event()
        self._is_current: Callable[[], bool] = lambda: False

    async def run(self) -> None:
        settings = self._settings
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._stopping.set)
        async with AsyncExitStack() as stack:
            port = stack.enter_context(self._bind(settings.port, settings.reuse_port))
            metrics_port = stack.enter_context(self._bind(settings.metrics_port, reuse_port=False))
            sockets = {"port": port, "metrics_port": metrics_port}
            manager, monitoring = await self._wire(stack, port)
            if not settings.routes:
                secure = sockets["secure_metrics_port"] = stack.enter_context(self._bind_secure_metrics())
                pace = Share(HANDSHAKES_PER_SECOND, HANDSHAKES_AT_ONCE)
                self._listeners[secure] = Listener(
                    secure, MonitoringServer(monitoring.secure_port), pace=pace
                )
            gc.freeze()  # What exists by now stays, so the collector need not scan it.
            open_port = MonitoringServer(monitoring.open_port)
            stack.push_async_callback(open_port.shutdown)
            stack.callback(
                (await asyncio.get_running_loop().create_server(open_port, sock=metrics_port)).close
            )
            ports = {name: each.getsockname()[1] for name, each in sockets.items()}
            log.info("starting", extra={"version": __version__, **ports})
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(manager.run()), group.create_task(_announce(manager, ports))]
                await self._stopping.wait()
                log.info("shutting down")
                draining = (each.drain(settings.shutdown_delay) for each in self._listeners.values())
                await asyncio.gather(manager.step_down(), *draining)
                for task in tasks:
                    task.cancel()

    async def _wire(self, stack: AsyncExitStack, port: socket.socket) -> tuple[Manager, Monitoring]:
        settings, metrics = self._settings, self._metrics
        table = RouteTable(settings.policy())
        budgets = Budgets(table.policy, settings.max_total_buffered_bytes)
        backends = Backends(table, not settings.no_breakers)
        call_metrics = CallMetrics(table, metrics)
        workers = Workers(settings.condition_workers)
        conditions = MatchConditions(table, budgets, workers)
        jobs: list[Job] = [backends.run, call_metrics.run, conditions.run, tuning.manage_heap]
        # On a slow node a worker starts more slowly than a review may take, so one is there beforehand.
        jobs += [Overlap(table).run, lambda: workers.run(at_most=1)]
        if settings.client_ca:
            jobs.append(CertificateFiles([settings.client_ca], ca_bundle, self._use_client_ca).run)
        source = await self._open_source(stack, Parts(table, budgets, metrics, conditions, self._use_pair))
        self._is_current = source.is_current
        observe = calls.all_of(call_metrics.observe, logs.CallLog().observe, *source.observers)
        recovery = SelfRecovery(table, source.lookups)
        admission = Admission(table, budgets, backends, conditions, recovery, observe)
        conversion = Conversion(table, budgets, backends, observe, source.versions_of)
        tracer = stack.enter_context(tracing.from_environment())
        reviews = Reviews(admission, conversion, source.guard, budgets, metrics, source.is_current, tracer)
        callers = None if settings.client_ca else source.callers  # A certificate says more than an address.
        connections = Connections(reviews.handle, settings.max_connection_age, callers)
        self._listeners[port] = Listener(
            port, connections, may_connect=callers.may_connect if callers else None
        )
        listening = Stage([lambda: self._listen(port)], {"the port": self._listening})
        a_worker = Stage(gates={"a worker to start": workers.started})
        serving = [source.certificate, a_worker, listening, *source.checks]
        manager = Manager([Stage(jobs), *source.caches], serving, source.leader)
        metrics.ready.set_function(lambda: self._unready(manager) is None)
        return manager, Monitoring(metrics, budgets, source.authorize_scrape, lambda: self._unready(manager))

    async def _open_source(self, stack: AsyncExitStack, parts: Parts) -> Source:
        if self._settings.routes:
            return _open_files(self._settings, parts)
        from proxy.runtime.on_cluster import open_cluster  # The Kubernetes client takes a second to import.

        return await stack.enter_async_context(open_cluster(self._settings, parts))

    async def _listen(self, review_port: socket.socket) -> None:
        while await self._certificates_changed.wait() and not self._stopping.is_set():
            self._certificates_changed.clear()
            assert self._pair
            for port, listener in self._listeners.items():
                client_ca = self._client_ca if port is review_port else None  # A scraper shows a token.
                try:
                    await listener.serve_with(tls.server_context(self._pair, client_ca))
                except OSError as error:
                    raise self._cannot_listen(port.getsockname()[1], error) from None
            self._metrics.certificate_expiry.set(pki.expiry(self._pair.certificate).timestamp())
            if self._listening.is_set():
                log.info("serving with new certificates")
            self._listening.set()

    def _unready(self, manager: Manager) -> str | None:
        if self._stopping.is_set():
            return "shutting down"
        if gate := manager.waiting_for():
            return f"waiting for {gate}"
        return None if self._is_current() else "waiting for the API server, as the routes may have changed"

    def _use_pair(self, pair: tls.KeyPair) -> None:
        self._pair = pair
        self._certificates_changed.set()

    def _use_client_ca(self, ca: bytes) -> None:
        self._client_ca = ca
        self._certificates_changed.set()

    def _bind(self, port: int, reuse_port: bool) -> socket.socket:
        try:
            return bind(self._settings.host, port, reuse_port)
        except (OSError, UnicodeError) as error:
            raise self._cannot_listen(port, error) from None

    def _bind_secure_metrics(self) -> socket.socket:
        """8443 is a popular port, and a default that nobody chose must not keep reviews from being served."""
        settings = self._settings
        if "secure_metrics_port" in settings.model_fields_set:
            return self._bind(settings.secure_metrics_port, settings.reuse_port)
        if not settings.secure_metrics_port_is_taken:
            with suppress(CommandError):
                return self._bind(settings.secure_metrics_port, settings.reuse_port)
        log.warning("the default --secure-metrics-port is taken, so a free one is used")
        return self._bind(0, reuse_port=False)

    def _cannot_listen(self, port: int, error: Exception) -> CommandError:
        reason = getattr(error, "strerror", None) or error
        return CommandError(f"cannot listen on {self._settings.host} port {port}: {reason}")


def _open_files(settings: Settings, parts: Parts) -> Source:
    """The files are read at once, so no stage has a gate. Raises FileError."""
    assert settings.routes and settings.tls_cert and settings.tls_key
    certificate = CertificateFiles([settings.tls_cert, settings.tls_key], key_pair, parts.use_certificate)
    routes = FileSource(settings.routes, parts.table, parts.metrics)
    return Source(None, [Stage([routes.run])], Stage([certificate.run]), routes.versions_of)


async def _announce(manager: Manager, ports: dict[str, int]) -> None:
    await manager.started.wait()
    log.info("ready", extra=ports)

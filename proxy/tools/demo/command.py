"""Starting the proxy and the tenants, and showing what becomes of some reviews."""

import asyncio
import base64
import json
import os
import shlex
import signal
import ssl
import sys
import tempfile
import uuid
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import aiohttp
import yaml

from proxy.model.messages import CommandError
from proxy.tools.demo.tenants import JSON, LOOPBACK, TENANTS, issue, running

_START_SECONDS = 60


class Example(NamedTuple):
    """The creation of one Pod."""

    namespace: str
    image: str
    expected: str

    def review(self) -> JSON:
        metadata = {"name": "web", "namespace": self.namespace}
        spec = {"containers": [{"name": "web", "image": self.image}]}
        request = {
            "uid": str(uuid.uuid4()),
            "kind": {"group": "", "version": "v1", "kind": "Pod"},
            "resource": {"group": "", "version": "v1", "resource": "pods"},
            "operation": "CREATE",
            **metadata,
            "object": {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec},
        }
        return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}


EXAMPLES = (
    Example("team-a", "nginx:1.27", "allowed"),
    Example("team-a", "nginx:latest", "denied"),
    Example("team-b", "nginx:latest", "patched"),
    Example("team-c", "nginx:latest", "allowed"),
)


class _Proxy(NamedTuple):
    url: str
    metrics_url: str
    log: asyncio.StreamReader


async def demo(keep: bool) -> None:
    stopped = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    async with AsyncExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="webhook-proxy-demo-")))
        manifests = [each for tenant in TENANTS for each in await stack.enter_async_context(running(tenant))]
        (directory / "routes.yaml").write_text(yaml.safe_dump_all(manifests, sort_keys=False))
        proxy = await stack.enter_async_context(_serving(directory))

        print(f"webhook-proxy is serving on {proxy.url}\n")
        for tenant in TENANTS:
            print(
                f"  {tenant.namespace} routes Pods to its own {tenant.type} webhook, which {tenant.summary}"
            )
        print("  team-c has no route\n")
        await _show_examples(proxy, directory)
        if keep:
            _print_curl_lines(proxy, directory)
            await _relay_log(proxy, stopped)


@asynccontextmanager
async def _serving(directory: Path) -> AsyncIterator[_Proxy]:
    ca, pair = issue(LOOPBACK)
    for name, pem in {"ca.crt": ca, "tls.crt": pair.certificate, "tls.key": pair.key}.items():
        (directory / name).write_bytes(pem)
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "proxy", "serve", "--routes", directory / "routes.yaml"),
        *("--tls-cert", directory / "tls.crt", "--tls-key", directory / "tls.key"),
        *("--host", LOOPBACK, "--port", "0", "--metrics-port", "0", "--shutdown-delay", "0"),
        env={name: value for name, value in os.environ.items() if not name.startswith("WEBHOOK_PROXY_")},
        stderr=asyncio.subprocess.PIPE,
    )
    assert process.stderr
    try:
        ready = await _ready_entry(process.stderr)
        yield _Proxy(
            f"https://{LOOPBACK}:{ready['port']}",
            f"http://{LOOPBACK}:{ready['metrics_port']}",
            process.stderr,
        )
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
        await process.communicate()


async def _ready_entry(log: asyncio.StreamReader) -> JSON:
    last = b"it printed nothing"
    with suppress(TimeoutError):
        async with asyncio.timeout(_START_SECONDS):
            async for last in log:
                if last.startswith(b"{") and (entry := json.loads(last))["message"] == "ready":
                    return dict(entry)
    raise CommandError(f"the proxy did not start: {last.decode().strip()}")


async def _show_examples(proxy: _Proxy, directory: Path) -> None:
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=directory / "ca.crt"))
    async with aiohttp.ClientSession(proxy.url, connector=connector, raise_for_status=True) as session:
        for example in EXAMPLES:
            try:
                verdict, detail = await _admit(session, example.review())
            except aiohttp.ClientError as error:
                raise CommandError(f"the proxy did not answer: {error}") from None
            print(f"{example.namespace}  create Pod {example.image:12}  {verdict:7}  {detail}".rstrip())
            if verdict != example.expected:
                raise CommandError(f"that Pod should have been {example.expected}")


async def _admit(session: aiohttp.ClientSession, review: JSON) -> tuple[str, str]:
    """Ask as the API server does: mutating webhooks first, then validating ones."""
    outcome = "allowed", ""
    for path in ("/mutate", "/validate"):
        async with session.post(path, json=review) as answer:
            response = (await answer.json())["response"]
        if not response["allowed"]:
            status = response["status"]
            return "denied" if status["code"] < 500 else "failed", status["message"]
        if "patch" in response:
            outcome = "patched", base64.b64decode(response["patch"]).decode()
    return outcome


def _print_curl_lines(proxy: _Proxy, directory: Path) -> None:
    curl = ["curl", "-sS", "--noproxy", LOOPBACK]
    for number, example in enumerate(EXAMPLES, start=1):
        review = directory / f"review-{number}.json"
        review.write_text(json.dumps(example.review(), indent=2))
        url = proxy.url + ("/mutate" if example.expected == "patched" else "/validate")
        print(f"\n# {example.namespace}, {example.image}: {example.expected}")
        print(shlex.join([*curl, "--cacert", str(directory / "ca.crt"), "-d", f"@{review}", url]))
    print(f"\n# metrics\n{shlex.join([*curl, f'{proxy.metrics_url}/metrics'])}")
    print(f"\nEdit {directory / 'routes.yaml'} and the proxy follows. Press Ctrl-C to stop.", flush=True)


async def _relay_log(proxy: _Proxy, stopped: asyncio.Event) -> None:
    """Show the proxy's log until we are stopped."""

    async def relay() -> None:
        while chunk := await proxy.log.read(65536):
            sys.stderr.buffer.write(chunk)
            sys.stderr.buffer.flush()

    tasks = [asyncio.create_task(relay()), asyncio.create_task(stopped.wait())]
    await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    if not stopped.is_set():
        raise CommandError("the proxy has stopped")

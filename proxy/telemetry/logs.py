"""The log: one JSON object per line on standard error, and the lines that report calls to backends."""

import json
import logging
from dataclasses import dataclass, field
from datetime import UTC, datetime

from cachetools import LRUCache

from proxy.budgets.share import Share
from proxy.telemetry.calls import Call

log = logging.getLogger(__name__)

# A review can reach thousands of webhooks, and the first few tell what is wrong with them.
LINES_PER_REVIEW = 16
# The kubelet keeps 10 MiB of a log in one file. At this rate one namespace needs most of an hour to fill it.
LINES_PER_SECOND, LINES_AT_ONCE = 10, 100
_NAMESPACES = 10_000

_STANDARD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message"}


class JSONFormatter(logging.Formatter):
    """Writes a record's `extra` as fields. JSON's escaping keeps a tenant's text on its own line."""

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **{key: value for key, value in vars(record).items() if key not in _STANDARD_ATTRIBUTES},
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry, default=str)


def configure(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JSONFormatter())
    # Libraries stay at warning whatever the level: at debug, the Kubernetes client prints Secrets.
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.captureWarnings(True)
    # Whoever awaits a handshake reports its failure. aiofastnet would add a traceback when a peer hangs up.
    logging.getLogger("asyncio").addFilter(lambda record: "SSL handshake failed" not in str(record.msg))
    logging.getLogger("proxy").setLevel(level.upper())


@dataclass(slots=True)
class _NamespaceLog:
    # The last line of a burst is the one that puts the share into debt.
    lines: Share = field(default_factory=lambda: Share(LINES_PER_SECOND, LINES_AT_ONCE - 0.5))
    omitted: int = 0  # Since the namespace's last line.


class CallLog:
    """Logs each call that was not simply allowed, while its review and its namespace have lines left."""

    def __init__(self) -> None:
        self._namespaces: LRUCache[str, _NamespaceLog] = LRUCache(_NAMESPACES)

    def observe(self, call: Call) -> None:
        if call.cause:
            self._write_if_room(logging.WARNING, "call failed", call)
        elif call.outcome not in ("allowed", "converted"):
            self._write_if_room(logging.INFO, "call answered", call)
        elif log.isEnabledFor(logging.DEBUG):  # At this level the administrator wants every call.
            log.debug("call answered", extra=_fields(call))

    def _write_if_room(self, level: int, message: str, call: Call) -> None:
        if not log.isEnabledFor(level):
            return
        own = self._namespaces.setdefault(call.hook.route.metadata.namespace, _NamespaceLog())
        if call.position >= LINES_PER_REVIEW or own.lines.delay():
            own.omitted += 1
            return
        log.log(level, message, extra=_fields(call) | ({"omitted": own.omitted} if own.omitted else {}))
        own.lines.charge(1)
        own.omitted = 0


def _fields(call: Call) -> dict[str, object]:
    fields: dict[str, object] = {"uid": call.request.uid, **call.hook.log_fields(), "outcome": call.outcome}
    return fields | {"cause": call.cause.message} if call.cause else fields

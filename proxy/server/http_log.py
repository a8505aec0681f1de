"""The logger that aiohttp writes to. Left alone, it reports broken HTTP with a traceback and the bytes."""

import logging

from aiohttp.http import HttpProcessingError
from aiohttp.web import RequestPayloadError

log = logging.getLogger(__name__)


def _unless_malformed(record: logging.LogRecord) -> bool:
    if record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | RequestPayloadError):
        log.warning("request refused", extra={"cause": "the request is not valid HTTP/1.1"})
        return False
    return True


http_log = logging.getLogger("aiohttp.server")
http_log.addFilter(_unless_malformed)

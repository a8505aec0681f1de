"""The ways to get no verdict from a webhook. A denial is a verdict, so it is not among them."""


class CallError(Exception):
    """The webhook could not be asked, or its answer was unusable. Its failurePolicy decides.

    `cause` goes into logs and Events. `detail` may quote the object under review, so only the client
    that sent the object gets it.
    """

    reason = "CallFailed"  # The kind of failure, as a word for programs.

    def __init__(self, cause: str, detail: str = "") -> None:
        super().__init__(f"{cause}: {detail}" if detail else cause)
        self.cause = cause


class UnreachableError(CallError):
    """There is no trusted connection to be had. A probe finds these too."""

    reason = "ConnectionFailed"


class NoEndpointError(UnreachableError):
    """The route has no usable Service or CA, or was not accepted. Its status says so already."""

    reason = CallError.reason


class ConnectTimeoutError(UnreachableError):
    reason = "Timeout"


class RefusedError(UnreachableError):
    reason = "ConnectionRefused"


class HandshakeError(UnreachableError):
    reason = "TLSHandshakeFailed"


class UntrustedError(UnreachableError):
    """The backend's certificate did not verify. Its CA may just have been rotated."""

    reason = "CertificateUntrusted"


class WrongNameError(UntrustedError):
    reason = "CertificateNameMismatch"


class CallTimeoutError(CallError):
    """The backend had all its time, and did not answer."""

    reason = "Timeout"


class BadAnswerError(CallError):
    """The backend took the review, and what came back is no verdict."""

    reason = "BadAnswers"


class StatusError(BadAnswerError):
    """The backend answered with an HTTP error. Its headers may ask for the review to be sent again."""

    def __init__(self, status: int, retry_after: bytes, location: bytes) -> None:
        super().__init__(f"the backend answered with HTTP status {status}")
        self.status, self.retry_after, self.location = status, retry_after, location

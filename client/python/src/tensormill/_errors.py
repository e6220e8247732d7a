"""An exception for each gRPC status that a caller might treat differently."""


class TensormillError(Exception):
    """A call failed. `str(error)` is the server's message, and `code` the gRPC status's name."""

    code = "UNKNOWN"


class InvalidArgumentError(TensormillError, ValueError):
    """The request is wrong, whatever the state of the server."""

    code = "INVALID_ARGUMENT"


class DeadlineExceededError(TensormillError, TimeoutError):
    """The timeout passed. The request may still have run."""

    code = "DEADLINE_EXCEEDED"


class NotFoundError(TensormillError, LookupError):
    """There is no such resident tensor, pipeline, network or device."""

    code = "NOT_FOUND"


class PermissionDeniedError(TensormillError):
    """The server's access rules forbid the request."""

    code = "PERMISSION_DENIED"


class UnauthenticatedError(TensormillError):
    """The token is missing, or not the server's."""

    code = "UNAUTHENTICATED"


class ResourceExhaustedError(TensormillError):
    """The request is past a limit, or the server is overloaded."""

    code = "RESOURCE_EXHAUSTED"


class FailedPreconditionError(TensormillError):
    """The request does not suit the server's state, such as where a resident tensor lives."""

    code = "FAILED_PRECONDITION"


class AbortedError(TensormillError):
    """A resident tensor has another version than `if_version`, or a segment was truncated."""

    code = "ABORTED"


class StaleError(AbortedError):
    """A pipeline or a network is no longer what the request took it for. Nothing has run."""


class UnimplementedError(TensormillError):
    """The server does not offer what was asked."""

    code = "UNIMPLEMENTED"


class InternalError(TensormillError):
    """The server failed, or broke the protocol."""

    code = "INTERNAL"


class UnavailableError(TensormillError, ConnectionError):
    """The server cannot be reached, or has no working GPU for a request that needs one."""

    code = "UNAVAILABLE"


class DataLossError(TensormillError):
    """A resident tensor was lost in a fault of its GPU."""

    code = "DATA_LOSS"


# How often a call is made anew after a StaleError. Only replicas that differ could need more.
MAX_STALE_ATTEMPTS = 64

_BY_STATUS: dict[int, type[TensormillError]] = {
    1: UnavailableError,  # CANCELLED: the client never asks for it, so the server is going away.
    3: InvalidArgumentError,
    4: DeadlineExceededError,
    5: NotFoundError,
    7: PermissionDeniedError,
    8: ResourceExhaustedError,
    9: FailedPreconditionError,
    10: AbortedError,
    12: UnimplementedError,
    13: InternalError,
    14: UnavailableError,
    15: DataLossError,
    16: UnauthenticatedError,
}


def may_go_on(error: BaseException) -> bool:
    """Whether the server may still be using the memory of a request that failed with this."""
    unanswered = DeadlineExceededError | UnavailableError | InternalError
    return isinstance(error, unanswered) or not isinstance(error, TensormillError)


def from_status(status: int, message: str) -> TensormillError:
    if _BY_STATUS.get(status) is AbortedError and message.startswith("if_signatures"):
        return StaleError(message)
    if status in _BY_STATUS:
        return _BY_STATUS[status](message)
    return TensormillError(f"{message} (gRPC status {status})")

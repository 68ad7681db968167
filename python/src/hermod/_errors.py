"""The exceptions, one for each of the protocol's error codes."""

from datetime import timedelta


class HermodError(Exception):
    """Programs go by the class or by `code`. The message is for people, and may change."""

    code: str = "unknown"
    endpoint: str | None = None


class BadRequestError(HermodError):
    """A topic, an endpoint or an option is not valid."""

    code = "bad_request"


class UnauthorizedError(HermodError):
    """The token is missing, bad, expired or revoked, or is now another user's."""

    code = "unauthorized"


class ForbiddenError(HermodError):
    """The token is good, but does not grant the path."""

    code = "forbidden"


class NotFoundError(HermodError):
    """There is no such call, job or route."""

    code = "not_found"


class ConflictError(HermodError):
    """The condition of a set does not hold, or the client already works on that queue."""

    code = "conflict"


class TooLargeError(HermodError):
    """The body is over the broker's limit."""

    code = "too_large"


class TooManyError(HermodError):
    """A limit on subscriptions, connections or members is reached."""

    code = "too_many"


class QueueFullError(HermodError):
    """The broker has no room for the job."""

    code = "queue_full"


class StateFullError(HermodError):
    """The broker has no room for the value."""

    code = "state_full"


class NoStorageError(HermodError):
    """The broker cannot write to its directory. Repeating does not help until an operator mends that."""

    code = "no_storage"


class UnavailableError(HermodError):
    """No broker has answered. A send that fails so may have been accepted."""

    code = "unavailable"


class CallFailedError(HermodError):
    """The call has failed for good. The message is the reason."""

    code = "failed"


class CallCancelledError(HermodError):
    """The call was cancelled."""

    code = "cancelled"


class ClosedError(HermodError):
    """The client, or what it was asked to follow, is closed. A send that fails so may have been accepted."""

    code = "closed"


class LostError(HermodError):
    """Messages are missing here. The subscription goes on, and may be iterated again."""

    code = "lost"
    reason: str = ""
    """`expired` if they left the broker's window, and `reset` if the broker no longer has that history."""


class JobError(Exception):
    """A handler raises this to say what becomes of its job. Any other exception is a plain failure.

    `delay` sets the pause before the next try, and `final` ends the tries. `give_back` is for a job that was not
    started: it goes to the front of its queue at once, and has not failed.
    """

    def __init__(
        self, reason: str = "", *, delay: timedelta | None = None, final: bool = False, give_back: bool = False
    ) -> None:
        super().__init__(reason)
        if not isinstance(delay, timedelta | None):
            raise TypeError(f"delay must be a timedelta, not {type(delay).__name__}")
        self.delay = delay
        self.final = final
        self.give_back = give_back


_BY_CODE = {kind.code: kind for kind in HermodError.__subclasses__()}


def new_error(code: str, message: str, endpoint: str | None = None) -> HermodError:
    """A code that only a later broker knows gives a plain HermodError."""
    error = _BY_CODE.get(code, HermodError)(message)
    error.code, error.endpoint = code, endpoint
    return error


def copy_error(error: HermodError) -> HermodError:
    """Tasks must not raise one instance, since each would add to its traceback."""
    twin = new_error(error.code, str(error), error.endpoint)
    twin.__cause__ = error.__cause__
    return twin

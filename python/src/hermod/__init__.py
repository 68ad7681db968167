"""The client of the Hermod message broker: Client for asyncio, and BlockingClient for code with no event loop."""

from ._blocking import BlockingClient
from ._calls import Call
from ._client import Client
from ._connection import State
from ._errors import (
    BadRequestError,
    CallCancelledError,
    CallFailedError,
    ClosedError,
    ConflictError,
    ForbiddenError,
    HermodError,
    JobError,
    LostError,
    NoStorageError,
    NotFoundError,
    QueueFullError,
    StateFullError,
    TooLargeError,
    TooManyError,
    UnauthorizedError,
    UnavailableError,
)
from ._job import Job
from ._presence import Membership
from ._records import History, Member, Message, Part
from ._signing import sign_token
from ._subscription import Subscription
from ._watch import Snapshot, Watch
from ._wire import Body
from ._workers import Worker

__all__ = [
    "BadRequestError",
    "BlockingClient",
    "Body",
    "Call",
    "CallCancelledError",
    "CallFailedError",
    "Client",
    "ClosedError",
    "ConflictError",
    "ForbiddenError",
    "HermodError",
    "History",
    "Job",
    "JobError",
    "LostError",
    "Member",
    "Membership",
    "Message",
    "NoStorageError",
    "NotFoundError",
    "Part",
    "QueueFullError",
    "Snapshot",
    "State",
    "StateFullError",
    "Subscription",
    "TooLargeError",
    "TooManyError",
    "UnauthorizedError",
    "UnavailableError",
    "Watch",
    "Worker",
    "sign_token",
]

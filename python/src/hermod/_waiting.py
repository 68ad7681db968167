"""Small tools for waiting."""

import asyncio
import inspect
import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Generator
from typing import Any, Self, TypeVar

T = TypeVar("T")

log = logging.getLogger("hermod")

_callbacks: set[asyncio.Task[object]] = set()  # the event loop holds its tasks only weakly


class Signal:
    """Like asyncio.Condition, but with no lock, so that plain functions can notify."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def notify(self) -> None:
        self._event.set()
        self._event.clear()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._event.wait()


class Handle(ABC):
    """Starts when it is awaited, entered with `async with`, or first used. Leaving the block closes it."""

    _started = False

    @abstractmethod
    def _begin(self) -> None: ...

    @abstractmethod
    async def _established(self) -> None:
        """Returns once it is in place, or raises the refusal."""

    @abstractmethod
    def _end(self) -> None: ...

    def _start(self) -> None:
        if not self._started:
            self._begin()
            self._started = True

    async def close(self) -> None:
        """Stops it. Closing again does nothing."""
        self._started = True
        self._end()

    async def __aenter__(self) -> Self:
        self._start()
        try:
            await self._established()
        except BaseException:
            self._end()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()


async def resolve(value: T | Awaitable[T]) -> T:
    """Gives the result of a function that may or may not be async."""
    return await value if inspect.isawaitable(value) else value


def invoke(callback: Callable[[T], object] | None, value: T) -> None:
    """Runs the application's code, so that what it raises cannot break the client. If it is async, it gets a task."""
    try:
        if callback and inspect.iscoroutine(outcome := callback(value)):
            task = asyncio.create_task(outcome, name="hermod callback")
            _callbacks.add(task)
            task.add_done_callback(_on_callback_done)
    except Exception:
        log.exception("a callback failed")


def _on_callback_done(task: asyncio.Task[object]) -> None:
    _callbacks.remove(task)
    if not task.cancelled() and task.exception():
        log.error("a callback failed", exc_info=task.exception())

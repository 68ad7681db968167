"""Pulls jobs with a hold, and runs their handlers."""

import asyncio
import contextlib
import contextvars
import inspect
from collections.abc import Awaitable, Callable, Iterable
from datetime import timedelta
from typing import Self, TypeAlias

from ._connection import Feature
from ._errors import BadRequestError, ConflictError, HermodError, JobError, copy_error
from ._feeds import Feed, Feeds
from ._job import HeldJob, Job, name_of, to_job
from ._socket import CLOSE_SECONDS
from ._subscription import RecentIds
from ._waiting import Signal, log, resolve
from ._wire import Body, Envelope, Query

Handler: TypeAlias = Callable[[Job], Awaitable[Body | None]]

JOB_TIMEOUT = timedelta(seconds=30)
_SMALL_BODY = 1024  # nothing on the way refuses this much
# Calling a generator function runs none of its code, so its jobs would count as done without having run.
_NO_GENERATOR = "a handler cannot yield: send parts with `await job.write(part)`"

_current_job: contextvars.ContextVar[HeldJob | None] = contextvars.ContextVar("hermod job", default=None)


class Pull(Feed):
    """Runs one queue's jobs, at most `concurrency` at once."""

    def __init__(self, jobs: "Jobs", path: str, handler: Handler, concurrency: int, timeout: timedelta) -> None:
        if not 1 <= concurrency <= 10_000:
            raise BadRequestError(f"concurrency must be from 1 to 10000, not {concurrency}")
        if timeout <= timedelta(0):
            raise BadRequestError("timeout must be positive")
        if inspect.isasyncgenfunction(handler) or inspect.isgeneratorfunction(handler):
            raise TypeError(_NO_GENERATOR)
        super().__init__(jobs.feeds, path)
        self.jobs = jobs
        self.timeout = timeout
        self.was_ready = False
        self.held: dict[HeldJob, None] = {}  # those that wait, run, or have no confirmed answer
        self.running: dict[str, tuple[HeldJob, asyncio.Task[None]]] = {}  # by name, until the handler returns
        self._waiting: dict[HeldJob, None] = {}
        self._handler = handler
        self._concurrency = concurrency
        self._interrupted = False

    def request(self) -> tuple[Query, Body]:
        return {"ack": 1, "hold": 1, "prefetch": self._concurrency, "timeout": self.timeout}, ""

    def on_ok(self, ok: Envelope) -> None:
        self.was_ready = True

    def on_error(self, error: HermodError) -> None:
        self.stop()
        if not self.feeds.connection.error:
            self.jobs.failure = self.jobs.failure or error
            self.feeds.connection.report(error)
        self.jobs.changed.notify()

    def add(self, job: HeldJob) -> None:
        self.held[job] = self._waiting[job] = None
        self._run_next()

    def forget(self, job: HeldJob) -> None:
        self.held.pop(job, None)
        self._waiting.pop(job, None)
        running, task = self.running.get(job.name, (None, None))
        if task and running is job and not job.verdict:
            task.cancel()

    def stop(self) -> None:
        self.feeds.remove(self)
        self.changed.notify()
        # Each returned job goes to the front of its queue, so they keep their order only if the last goes first.
        while self._waiting:
            self._waiting.popitem()[0].give_back()

    def interrupt(self) -> None:
        """Cancels the handlers, and gives their jobs back."""
        self.stop()
        self._interrupted = True
        for _, task in self.running.values():
            task.cancel()

    def _run_next(self) -> None:
        for job in list(self._waiting):
            if len(self.running) >= self._concurrency:
                return
            if job.name not in self.running:  # or the handler of a try that was lost has yet to return
                del self._waiting[job]
                self._start(job)

    def _start(self, job: HeldJob) -> None:
        def on_done(task: asyncio.Task[None]) -> None:
            del self.running[job.name]
            if not job.verdict and self._interrupted:
                job.give_back()
            elif not job.verdict:
                job.nack(JobError("the handler was cancelled"))
            self._run_next()
            self.jobs.changed.notify()

        task = asyncio.create_task(self._run(job), name=f"hermod job {job.name}")
        task.add_done_callback(on_done)  # a task that is cancelled before its first step runs none of its code
        self.running[job.name] = job, task

    async def _run(self, job: HeldJob) -> None:
        _current_job.set(job)
        try:
            result: object = await resolve(self._handler(to_job(job)))
            if inspect.isasyncgen(result) or inspect.isgenerator(result):  # a decorator has hidden what it is
                raise TypeError(_NO_GENERATOR)
            job.ack(result)
        except Exception as cause:
            if not isinstance(cause, JobError):
                log.exception("the handler of %s failed", job.name)
            job.nack(cause)


class Jobs(Feature):
    """All jobs of a client. One that runs outlives its socket, and its worker."""

    def __init__(self, feeds: Feeds) -> None:
        self.feeds = feeds
        self.changed = Signal()
        self.failure: HermodError | None = None  # the first refusal of a worker
        self._pulls: list[Pull] = []
        self._by_name: dict[str, HeldJob] = {}
        self._done = RecentIds()  # done, but not confirmed: they may come again, and must not run again
        # Before the pulls, so that the broker counts the jobs that are taken back toward prefetch.
        feeds.connection.features.insert(0, self)

    def add(self, pull: Pull) -> None:
        if pull.path in self.feeds.by_path:
            raise ConflictError("this client works on that queue already")
        self.feeds.add(pull)
        self._pulls = [old for old in self._pulls if self.feeds.has(old) or old.held or old.running]
        self._pulls.append(pull)

    async def drain(self, only: Pull | None = None) -> None:
        pulls = [only] if only else list(self._pulls)
        own = _current_job.get()  # a handler that drains cannot wait for itself
        for pull in pulls:
            pull.stop()
        # Jobs that are on their way come before the stop's answer, and must be returned.
        await self.feeds.stopped.until(lambda: not any(pull.path in self.feeds.stopping for pull in pulls))

        def busy(pull: Pull) -> bool:
            returning = (job for job in self._by_name.values() if job.verdict and job.delivery.path == pull.path)
            return any(job is not own for job in (*pull.held, *returning, *(job for job, _ in pull.running.values())))

        await self.changed.until(lambda: not any(map(busy, pulls)))

    async def finish(self) -> None:
        """Gives back what runs, and waits for the broker to confirm all answers for as long as it confirms any."""
        _current_job.set(None)
        for pull in self._pulls:
            pull.interrupt()
        before = None
        while before != (unconfirmed := sum(1 + len(job.unconfirmed) for job in self._by_name.values())):
            before = unconfirmed
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(CLOSE_SECONDS):
                    await self.drain()
                    return

    def wanted(self) -> Iterable[str]:
        return (job.delivery.path for job in self._by_name.values())

    def is_urgent(self) -> bool:
        return bool(self._by_name)

    def on_open(self) -> None:
        for job in list(self._by_name.values()):
            job.take_back()

    def on_writable(self) -> None:
        for job in list(self._by_name.values()):
            job.flush()

    def on_envelope(self, envelope: Envelope) -> None:
        if envelope.kind == "cancelled" and (job := self._by_name.get(name_of(envelope))):
            job.end()
        elif not envelope.kind and envelope.path.startswith("/pull/"):
            self._receive(envelope)

    def _receive(self, delivery: Envelope) -> None:
        if known := self._by_name.get(name_of(delivery)):
            if known.verdict in (None, "ack") and not known.parts:  # a new try would void the parts
                known.attach(delivery)  # its answer will be for this try
                return
            known.end()
        feed = None if delivery.path in self.feeds.stopping else self.feeds.by_path.get(delivery.path)
        pull = feed if isinstance(feed, Pull) else None

        def on_end(job: HeldJob, confirmed: bool) -> None:
            del self._by_name[job.name]
            if job.verdict == "ack" and not confirmed and not job.is_call:
                self._done.add(job.name)
            if pull:
                pull.forget(job)
            self.changed.notify()

        job = HeldJob(self.feeds.connection, delivery, pull.timeout if pull else JOB_TIMEOUT, on_end)
        self._by_name[job.name] = job
        job.attach(delivery)
        if job.name in self._done:
            job.ack()
        elif pull:
            pull.add(job)
        else:
            job.give_back()

    def on_drop(self, close_code: int | None) -> None:
        requests = [request for job in self._by_name.values() for request in job.unconfirmed]
        if close_code == 1009 and requests:
            # Something on the way has a lower limit than the broker. A repeat would close every later socket too.
            largest = max(requests, key=lambda request: request.size)
            largest.too_large = largest.size > _SMALL_BODY

    def on_close(self, error: HermodError) -> None:
        for job in list(self._by_name.values()):
            job.end()
        self.changed.notify()


class Worker:
    """Runs a queue's jobs. `async with` waits until the broker has the worker, and drains it at the end."""

    def __init__(self, pull: Pull) -> None:
        self._pull = pull

    async def drain(self) -> None:
        """Takes no more jobs, and returns once the running ones are answered."""
        await self._pull.jobs.drain(self._pull)

    async def __aenter__(self) -> Self:
        pull = self._pull
        pull.feeds.connection.check()
        await pull.changed.until(lambda: pull.was_ready or not pull.feeds.has(pull))
        if pull.error:
            raise copy_error(pull.error)
        return self

    async def __aexit__(self, kind: object, *exception: object) -> None:
        if kind:
            self._pull.interrupt()
        else:
            await self.drain()

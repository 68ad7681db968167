import asyncio
import signal
import sys
from datetime import timedelta

import pytest

import hermod
from support import go_offline, take, until

NOW = timedelta(0)


class Gate:
    """A handler that writes a part, waits to be let through, and writes another."""

    def __init__(self):
        self.started, self.cancelled, self.open = asyncio.Queue(), asyncio.Event(), asyncio.Event()

    async def __call__(self, job):
        await job.write("before ")
        self.started.put_nowait(job)
        try:
            await self.open.wait()
        except asyncio.CancelledError:
            self.cancelled.set()
            raise
        await job.write("after")
        return f"try {job.attempt}"


async def test_a_call_streams_its_parts_and_can_be_resumed(client):
    @client.worker("a b?")
    async def spell(job):
        for letter in job.text:
            await job.write(letter)
        await job.write(b"\xff")
        return b"\x00"

    call = await client.call("a b?", "hey")
    assert [part.body async for part in call] == ["h", "e", "y", b"\xff"]
    assert (await call.result(), call.text, call.attempt, call.partial) == (b"\x00", "hey", 1, False)
    async with client.resume("a b?", call.key) as again:
        assert (await again.result(), again.text) == (b"\x00", "hey")
    with pytest.raises(hermod.NotFoundError):
        await anext(client.resume("a b?", "k" * 16))


async def test_a_higher_try_voids_the_earlier_parts(client):
    @client.worker("q")
    async def flaky(job):
        await job.write(f"try {job.attempt}")
        if job.attempt == 1:
            raise hermod.JobError("not yet", delay=NOW)

    call = await client.call("q")
    assert (await call.result(), call.text) == ("", "try 2")
    assert [part async for part in call] == [hermod.Part("try 2", 2)]


async def test_failures_have_their_reasons(client, caplog):
    @client.worker("q")
    async def fail(job):
        match job.text:
            case "final":
                raise hermod.JobError("no credit", final=True)
            case "large":
                return "x" * (2 << 20)
            case "large part":
                await job.write("x" * (2 << 20))
            case "object":
                return {}
            case "cancelled":
                raise asyncio.CancelledError
        raise ValueError("a bug \ud800")

    with pytest.raises(hermod.CallFailedError, match=r"^no credit$"):
        await client.call("q", "final").result()
    reasons = {
        "large": "too large",
        "large part": "limit",
        "object": "str or bytes",
        "cancelled": "cancelled",
        "": "a bug",
    }
    for body, reason in reasons.items():
        with pytest.raises(hermod.CallFailedError, match=reason):
            await client.call("q", body, tries=1).result()
    assert "Traceback" in caplog.text
    with pytest.raises(hermod.CallFailedError, match="no worker"):
        await client.call("other", wait=NOW).result()

    dead = asyncio.Queue()
    client.work("q/dead", dead.put)
    id = await client.send("/push/q", "final")
    job = await dead.get()
    assert (job.id, job.reason, job.is_call) == (id, "no credit", False)


async def test_a_cancel_reaches_the_handler(client):
    client.work("q", gate := Gate())
    call = await client.call("q")
    await gate.started.get()
    await call.cancel()
    await gate.cancelled.wait()
    with pytest.raises(hermod.CallCancelledError):
        await call.result()
    gate.open.set()
    assert await client.call("q").result() == "try 1"


async def test_closing_a_call_only_stops_listening(client):
    client.work("q", gate := Gate())
    async with client.call("q") as call:
        assert await take(call, 1) == ["before "]
    with pytest.raises(hermod.ClosedError):
        await call.result()
    again = await client.resume("q", call.key)
    gate.open.set()
    assert (await again.result(), again.text) == ("try 1", "before after")


async def test_worker_and_caller_lose_nothing_when_answers_are_cut(cut_client, proxy, client):
    cut_client.work("q", gate := Gate())
    call = await cut_client.call("q")
    assert await take(call, 1) == ["before "]
    proxy.swallowing = True
    gate.open.set()
    assert await client.resume("q", call.key).result() == "try 1"
    proxy.cut()
    assert (await call.result(), call.text, call.partial) == ("try 1", "before after", False)
    await cut_client.drain()
    assert gate.started.qsize() == 1


async def test_a_call_whose_answer_is_cut_runs_once(cut_client, proxy, client):
    client.work("q", gate := Gate(), concurrency=2)
    proxy.swallowing = True
    call = cut_client.call("q")
    result = asyncio.create_task(call.result())
    await gate.started.get()
    proxy.cut()
    gate.open.set()
    assert (await result, call.text, gate.started.qsize()) == ("try 1", "before after", 0)


async def test_a_job_is_kept_through_a_restart(start_broker, start_proxy, connect):
    broker = await start_broker("--data", "data", "--linger", "2m")
    client = await connect(await start_proxy(broker))
    client.work("q", gate := Gate())
    call = await client.call("q")
    await gate.started.get()
    await broker.restart()
    gate.open.set()
    assert (await call.result(), call.text) == ("try 1", "before after")


async def test_a_job_that_went_to_another_worker_is_cancelled(start_broker, start_proxy, connect):
    broker = await start_broker("--linger", "1ms")
    proxy = await start_proxy(broker)
    first, second = await connect(proxy), await connect(broker)
    first.work("q", lost := Gate())
    call = await second.call("q")
    await lost.started.get()
    await go_offline(first, proxy)
    second.work("q", found := Gate())
    found.open.set()
    assert await call.result() == "try 2"
    proxy.up()
    await lost.cancelled.wait()


async def test_a_running_job_is_touched(cut_client, proxy):
    cut_client.work("q", gate := Gate(), timeout=timedelta(seconds=1))
    await cut_client.send("/push/q", "")
    await gate.started.get()
    proxy.swallowing = True
    await until(lambda: b"/touch/pull/q" in proxy.swallowed)
    proxy.cut()


async def test_concurrency_holds_across_a_reconnect_and_a_drain_waits(cut_client, proxy, client):
    worker = cut_client.work("q", gate := Gate(), concurrency=2)
    calls = [await client.call("q") for _ in range(3)]
    await until(lambda: gate.started.qsize() == 2)
    proxy.cut()
    await cut_client.send("/pub/a", "back")
    drain = asyncio.create_task(worker.drain())
    await cut_client.send("/pub/a", "stopped")
    assert not drain.done()
    gate.open.set()
    await drain
    assert gate.started.qsize() == 2
    client.work("q", gate)
    assert [await call.result() for call in calls] == ["try 1"] * 3


async def test_closing_gives_running_jobs_back_with_no_failure(client, connect, broker):
    leaving = await connect(broker)
    leaving.work("q", gate := Gate())
    call = await client.call("q", tries=1)
    await gate.started.get()
    await leaving.close()
    assert gate.cancelled.is_set()
    gate.open.set()
    client.work("q", gate)
    assert await call.result() == "try 2"


async def test_a_handler_can_drain_its_worker_and_give_its_job_back(client):
    async def refuse(job):
        await worker.drain()
        client.work("q", accept)
        raise hermod.JobError(give_back=True)

    async def accept(job):
        return "accepted"

    worker = client.work("q", refuse)
    with pytest.raises(hermod.ConflictError):
        client.work("q", accept)
    assert await client.call("q", tries=1).result() == "accepted"


async def test_writing_waits_while_parts_are_unconfirmed(cut_client, proxy, client):
    written, go = [], asyncio.Event()

    @cut_client.worker("q")
    async def flood(job):
        await job.write("ready")
        await go.wait()
        for n in range(30):
            await job.write(bytes(100_000))
            written.append(n)

    call = await client.call("q")
    await anext(call)
    proxy.swallowing = True
    go.set()
    await take(call, 11)
    assert len(written) <= 11
    proxy.cut()
    assert len([part async for part in call]) == 19


async def test_parts_keep_their_order_under_a_rate_limit(start_broker, connect):
    client = await connect(await start_broker("--max-rate", "100"))

    @client.worker("q")
    async def count(job):
        for n in range(120):
            await job.write(str(n))

    call = await client.call("q")
    assert [part.body async for part in call] == [str(n) for n in range(120)]
    assert not call.partial


async def test_a_delayed_job_can_be_cancelled(client):
    id = await client.send("/push/q", "later", delay=timedelta(days=1))
    await client.cancel_job("q", id)
    with pytest.raises(hermod.NotFoundError):
        await client.cancel_job("q", id)


PROGRAM = """
import asyncio, sys, hermod
broker = hermod.Client(sys.argv[1])

@broker.worker("q")
async def work(job):
    await job.write("started")
    await asyncio.to_thread(sys.stdin.read)
    return "finished"

broker.run()
"""


async def test_a_program_drains_at_sigterm(client, broker):
    async def pullers():
        return [path for each in (await broker.admin("/connections?path=/pull/q"))["connections"] for path in each]

    async def has_stopped():
        return not await pullers()

    program = await asyncio.create_subprocess_exec(
        sys.executable, "-c", PROGRAM, broker.url, stdin=asyncio.subprocess.PIPE
    )
    try:
        call = await client.call("q", wait=None)
        await anext(call)
        assert await pullers()
        program.send_signal(signal.SIGTERM)
        await until(has_stopped)
        await program.communicate(b"go on")
        assert (program.returncode, await call.result()) == (0, "finished")
    finally:
        if program.returncode is None:
            program.kill()


async def test_a_handler_that_yields_is_refused_and_no_job_counts_as_done(client):
    async def stream(job):
        yield job.body

    async def hidden(job):
        return stream(job)

    with pytest.raises(TypeError, match="cannot yield"):
        client.work("q", stream)
    await client.send("/push/q", "work", tries=1)
    dead = asyncio.Queue()
    async with client.work("q", hidden), client.work("q/dead", dead.put):
        assert "cannot yield" in (await dead.get()).reason


async def test_a_time_that_has_run_out_is_not_taken_for_no_limit(client):
    with pytest.raises(hermod.CallFailedError):
        await client.call("idle", wait=timedelta(microseconds=-1)).result()
    with pytest.raises(hermod.BadRequestError, match="positive"):
        client.work("q", print, timeout=NOW)

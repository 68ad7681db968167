import asyncio
import socket
import subprocess
import sys
from datetime import timedelta

import pytest

import hermod
from support import take, until

PATIENT = timedelta(minutes=1)


@pytest.fixture
def view(broker):
    return hermod.BlockingClient(broker.url, timeout=PATIENT)


async def test_sends_keep_their_type_and_refusals_their_code(view, client):
    async with client.subscribe("/sub/a") as sub:
        id = view.send("/pub/a/..", "é")
        view.send("/pub/a", b"bytes")
        view.send("/pub/a", "")
        first = await anext(sub)
        assert (first.id, first.topic, first.body) == (id, "a/..", "é")
        assert await take(sub, 2) == [b"bytes", ""]
    with pytest.raises(hermod.TooLargeError):
        view.send("/pub/a", bytes(20 << 20))
    view.cancel_job("q", job := view.send("/push/q", "later", delay=timedelta(days=1)))
    with pytest.raises(hermod.NotFoundError):
        view.cancel_job("q", job)


async def test_values(view):
    id = view.set("a b", "1", if_id=None)
    with pytest.raises(hermod.ConflictError):
        view.set("a b", "2", if_id=None)
    assert (view.get("a b").id, view.get("a b").body) == (id, "1")
    view.delete("a b", if_id=id)
    assert view.get("a b") is None


async def test_history_scrolls_back(view):
    for body in ("1", b"2", "3"):
        view.send("/pub/a", body)
    page = view.history("/sub/a", last=2)
    assert ([message.body for message in page.messages], page.more) == ([b"2", "3"], True)
    assert [message.body for message in view.history("/sub/a", last=2, before=page.messages[0].id).messages] == ["1"]


async def test_a_call_passes_over_an_address_that_never_connects(broker, client):
    client.work("q", lambda job: job.body)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        urls = [f"https://127.0.0.1:{silent.getsockname()[1]}", broker.url]
        view = hermod.BlockingClient(urls, timeout=timedelta(milliseconds=400))
        assert await asyncio.to_thread(view.call, "q", "here", timeout=PATIENT) == "here"


async def test_a_call_gives_its_result_or_its_end(view, client):
    @client.worker("q")
    async def echo(job):
        if not job.body:
            raise hermod.JobError("say something", final=True)
        return job.body

    for body in ("é", b"bytes"):
        assert await asyncio.to_thread(view.call, "q", body) == body
    with pytest.raises(hermod.CallFailedError, match=r"^say something$"):
        await asyncio.to_thread(view.call, "q")
    key = view.start_call("idle")
    with pytest.raises(hermod.UnavailableError):
        view.call("idle", key=key, timeout=timedelta(milliseconds=50))
    view.cancel_call("idle", key)
    with pytest.raises(hermod.CallCancelledError):
        view.call("idle", key=key)


async def test_a_send_whose_answer_is_cut_fails_over_and_counts_once(proxy, broker, client):
    view = hermod.BlockingClient([proxy.url, broker.url], timeout=PATIENT)
    async with client.subscribe("/sub/a") as sub:
        proxy.swallowing = True
        sending = asyncio.create_task(asyncio.to_thread(view.send, "/pub/a", "once"))
        await until(lambda: proxy.swallowed)
        proxy.down()
        assert await sending == (await anext(sub)).id
        await asyncio.to_thread(view.send, "/pub/a", "next")
        assert await take(sub, 1) == ["next"]


FORKING = """
import os, sys, hermod
from concurrent.futures import ThreadPoolExecutor

view = hermod.BlockingClient(sys.argv[1])
view.send("/pub/other", "before the fork")
child = os.fork()
with ThreadPoolExecutor(4) as threads:
    list(threads.map(lambda n: view.send("/pub/a", f"{bool(child)} {n}"), range(20)))
if child:
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


async def test_one_client_serves_threads_and_forks(broker, client):
    async with client.subscribe("/sub/a") as sub:
        await asyncio.to_thread(subprocess.run, [sys.executable, "-c", FORKING, broker.url], check=True)
        assert set(await take(sub, 40)) == {f"{parent} {n}" for parent in (False, True) for n in range(20)}

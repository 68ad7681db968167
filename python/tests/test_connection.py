import asyncio
import pickle
import ssl
import subprocess
from datetime import timedelta

import pytest

import hermod
from support import go_offline, take, until


async def test_connecting_gives_up_with_the_cause_and_no_password(proxy):
    proxy.down()
    client = hermod.Client(proxy.url.replace("//", "//ada:hush@"), connect_timeout=timedelta(milliseconds=100))
    with pytest.raises(hermod.UnavailableError) as failure:
        await client.connect()
    assert "hush" not in str(failure.value)
    assert client.state == "closed"


async def test_a_wrong_url_is_refused_at_once(broker):
    for url in ["", "localhost:3000", "ftp://a", "http://", "http://a:b"]:
        with pytest.raises(hermod.BadRequestError):
            hermod.Client(url)
    with pytest.raises(hermod.NotFoundError):
        await hermod.Client(f"{broker.url}/wrong", connect_timeout=None).connect()
    with pytest.raises(hermod.ClosedError, match="not connected"):
        await hermod.Client(broker.url).send("/pub/a", "x")


async def test_urls_are_tried_in_turn(start_proxy, broker):
    first, second, states = await start_proxy(broker), await start_proxy(broker), []
    async with hermod.Client([first.url, second.url], on_state=states.append) as client:
        sub = await client.subscribe("/sub/a")
        first.down()
        await client.send("/pub/a", "x")
        assert await take(sub, 1) == ["x"]
    assert states == ["open", "connecting", "open", "closed"]


async def test_a_silent_broker_is_left(start_broker, start_proxy, connect):
    proxy = await start_proxy(await start_broker("--ping", "100ms"))
    client = await connect(proxy)
    proxy.swallowing = True
    await until(lambda: client.state == "connecting")
    proxy.cut()
    assert await client.send("/pub/a", "x")


async def test_closing_ends_all_that_waits_and_leaves_no_task(proxy):
    before = asyncio.all_tasks()
    async with hermod.Client(proxy.url) as client:
        subs = [await client.subscribe("/bus/a", echo=echo) for echo in (False, True)]
        watch, call = await client.watch("a"), await client.call("q")
        await anext(watch)
        await go_offline(client, proxy)
        requests = [
            client.send("/pub/a", "x"),
            client.get("a"),
            call.result(),
            client.subscribe("/sub/b"),
            client.join("a"),
        ]
        failures = asyncio.gather(*requests, return_exceptions=True)
        loops = asyncio.gather(*(anext(each, "ended") for each in (*subs, watch, call)), client.serve())
    assert [type(failure) for failure in await failures] == [hermod.ClosedError] * 5
    assert await loops == ["ended"] * 4 + [None]
    await until(lambda: asyncio.all_tasks() <= before)


async def test_a_side_connection_costs_no_job_and_no_membership(cut_client, proxy, client):
    started, finish = asyncio.Event(), asyncio.Event()

    @cut_client.worker("q")
    async def work(job):
        started.set()
        await finish.wait()
        return str(job.attempt)

    call = await client.call("q")
    await started.wait()
    async with cut_client.join("room"), cut_client.subscribe("/bus/a"):
        async with cut_client.subscribe("/bus/a", echo=True):
            assert len(proxy.connections) == 2
        await until(lambda: len(proxy.connections) == 1)
        async with client.who("room") as members:
            assert len(await anext(members)) == 1
        finish.set()
        assert await call.result() == "1"


async def test_a_private_authority_can_be_trusted(start_broker, tmp_path):
    names = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    command = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-keyout", "key", "-out", "cert", *names]
    await asyncio.to_thread(subprocess.run, command, cwd=tmp_path, check=True, capture_output=True)
    broker = await start_broker(listen="https://127.0.0.1:0?cert=cert&key=key")
    with pytest.raises(hermod.UnavailableError):
        hermod.BlockingClient(broker.url, timeout=timedelta(milliseconds=200)).set("a", "untrusted")
    async with hermod.Client(broker.url, ssl=ssl.create_default_context(cafile=tmp_path / "cert")) as client:
        await client.set("a", "1")
        assert (await client.get("a")).body == "1"


def test_an_error_survives_pickling():
    error = hermod.ForbiddenError("no")
    error.endpoint = "/pub/a"
    twin = pickle.loads(pickle.dumps(error))
    assert (type(twin), twin.code, twin.endpoint, str(twin)) == (hermod.ForbiddenError, "forbidden", "/pub/a", "no")


async def test_a_client_whose_event_loop_has_ended_is_closed(broker):
    client = hermod.Client(broker.url, connect_timeout=None)
    await asyncio.to_thread(asyncio.run, client.connect())
    assert client.state == "closed"
    with pytest.raises(hermod.ClosedError, match="event loop"):
        await client.send("/pub/a", "")
    await client.close()


async def test_another_event_loop_is_refused(client):
    with pytest.raises(RuntimeError, match="another event loop"):
        await asyncio.to_thread(asyncio.run, client.send("/pub/a", ""))
    assert await client.send("/pub/a", "")


async def test_callbacks_may_be_async(connect, broker, caplog):
    states = []

    async def on_state(state):
        states.append(state)
        raise ValueError("a fault of the application")

    await (await connect(broker, on_state=on_state)).close()
    await until(lambda: caplog.text.count("a callback failed") == 2)
    assert states == ["open", "closed"]

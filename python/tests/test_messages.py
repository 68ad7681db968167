import asyncio
from datetime import UTC, datetime, timedelta

import pytest

import hermod
from support import go_offline, take, until


async def test_a_message_keeps_its_type_topic_and_id(client):
    async with client.subscribe("/sub/room 1") as room:
        id = await client.send("/pub/room%201/é%3F+", "a\r\nb")
        await client.send("/pub/room 1", bytearray(b"\xff\r\n"))
        await client.send("/pub/room 1", "")
        message = await anext(room)
        assert (message.id, message.topic, message.body, message.user) == (id, "room 1/é?+", "a\r\nb", None)
        assert abs(datetime.now(UTC) - message.time) < timedelta(minutes=5)
        assert await take(room, 2) == [b"\xff\r\n", ""]
    assert [message async for message in room] == []


@pytest.mark.parametrize("backlog", [{"last": 2}, {"since": datetime(2020, 1, 1, tzinfo=UTC)}, {"latest": True}])
async def test_a_backlog_comes_before_live_messages(client, backlog):
    await client.send("/pub/a/1", "one")
    await client.send("/pub/a/2", "two")
    async with client.subscribe("/sub/a", **backlog) as sub:
        await client.send("/pub/a", "live")
        while True:
            try:
                assert await take(sub, 3) == ["one", "two", "live"]
                break
            except hermod.LostError:
                assert "since" in backlog  # which is before the broker's start


async def test_a_bus_echoes_only_if_asked(client, connect, broker):
    other = await connect(broker)
    async with client.subscribe("/bus/a") as plain, client.subscribe("/bus/a?echo=1") as echoing:
        await client.send("/bus/a", "own")
        await other.send("/bus/a", "other's")
        assert await take(plain, 1) == ["other's"]
        assert await take(echoing, 2) == ["own", "other's"]


async def test_a_subscription_resumes_after_an_outage(cut_client, proxy, client):
    async with cut_client.subscribe("/sub/a") as sub:
        await go_offline(cut_client, proxy)
        await client.send("/pub/a", "missed")
        proxy.up()
        await cut_client.send("/pub/a", "live")
        assert await take(sub, 2) == ["missed", "live"]


async def test_a_loss_is_raised_in_its_place_or_given_to_on_lost(start_broker, start_proxy, connect):
    broker = await start_broker("--retain", "0")
    proxy, losses = await start_proxy(broker), []
    client, sender = await connect(proxy), await connect(broker)
    async with client.subscribe("/sub/a") as raising, client.subscribe("/sub/a", on_lost=losses.append) as calling:
        await sender.send("/pub/a", "before")
        assert await take(calling, 1) == ["before"]
        await go_offline(client, proxy)
        await sender.send("/pub/a", "missed")
        proxy.up()
        async with client.subscribe("/sub/a"):  # which waits until the others have caught up
            await client.send("/pub/a", "after")
        assert await take(raising, 1) == ["before"]
        with pytest.raises(hermod.LostError):
            await anext(raising)
        assert await take(raising, 1) == await take(calling, 1) == ["after"]
        assert [(loss.reason, loss.endpoint) for loss in losses] == [("expired", "/sub/a")]
    async with client.subscribe("/sub/a", last=5) as short:
        assert short.partial


async def test_a_restart_that_forgets_messages_is_told(cut_client, broker):
    async with cut_client.subscribe("/sub/a") as sub:
        await broker.restart()
        with pytest.raises(hermod.LostError) as loss:
            await anext(sub)
        assert loss.value.reason == "reset"


async def test_unanswered_sends_are_repeated_in_order_and_count_once(cut_client, proxy, client):
    async with client.subscribe("/sub/a") as sub:
        proxy.swallowing = True
        sends = asyncio.gather(*(cut_client.send("/pub/a", str(n)) for n in range(50)))
        seen = [await anext(sub) for _ in range(50)]
        proxy.cut()
        assert await sends == [message.id for message in seen]
        assert [message.body for message in seen] == [str(n) for n in range(50)]
        await cut_client.send("/pub/a", "last")
        assert await take(sub, 1) == ["last"]


async def test_a_send_is_not_repeated_once_its_key_may_be_forgotten(cut_client, proxy, monkeypatch):
    proxy.swallowing = True
    send = asyncio.create_task(cut_client.send("/pub/a", "x"))
    await until(lambda: b"/multi/sent" in proxy.swallowed)
    monkeypatch.setattr("hermod._sends.KEY_SECONDS", 0)
    proxy.cut()
    with pytest.raises(hermod.UnavailableError):
        await send


async def test_a_send_that_closes_the_socket_by_its_size_is_not_repeated(cut_client, proxy):
    proxy.swallowing = True
    small, large = (asyncio.create_task(cut_client.send("/pub/a", bytes(size))) for size in (1, 5000))
    await until(lambda: proxy.swallowed.count(b"/multi/sent") == 2)
    proxy.close_with(1009)
    with pytest.raises(hermod.TooLargeError):
        await large
    assert await small


async def test_a_send_that_is_cancelled_in_an_outage_is_not_sent(cut_client, proxy):
    async with cut_client.subscribe("/sub/a") as sub:
        await go_offline(cut_client, proxy)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(cut_client.send("/pub/a", "given up"), 0.01)
        proxy.up()
        await cut_client.send("/pub/a", "next")
        assert await take(sub, 1) == ["next"]


async def test_sends_keep_their_order_under_a_rate_limit(start_broker, connect):
    client = await connect(await start_broker("--max-rate", "100"))
    async with client.subscribe("/sub/a") as sub:
        await asyncio.gather(*(client.send("/pub/a", str(n)) for n in range(130)))
        assert await take(sub, 130) == [str(n) for n in range(130)]


async def test_a_slow_reader_misses_nothing_and_holds_up_no_other(cut_client, proxy):
    bodies = [f"{n:<100000}" for n in range(120)]
    async with cut_client.subscribe("/sub/a") as slow, cut_client.subscribe("/sub/a") as quick:
        _, read = await asyncio.gather(
            asyncio.gather(*(cut_client.send("/pub/a", body) for body in bodies)), take(quick, len(bodies))
        )
        assert read == bodies
        assert len(slow._inbox.items) < 50
        assert await take(slow, len(bodies)) == bodies
        await cut_client.send("/pub/a", "live")
        assert await take(slow, 1) == await take(quick, 1) == ["live"]
        await until(lambda: len(proxy.connections) == 1)


async def test_later_readers_get_their_own_backlog_amid_traffic(cut_client, proxy):
    ids = [await cut_client.send("/pub/a", str(n)) for n in range(10)]

    async def send_more():
        for n in range(10, 300):
            await cut_client.send("/pub/a", str(n))

    async with cut_client.subscribe("/sub/a") as first:
        sending = asyncio.create_task(send_more())
        later = await asyncio.gather(*(cut_client.subscribe("/sub/a", after=id) for id in ids))
        proxy.cut()
        await sending
        await cut_client.send("/pub/a", "end")
        for start, sub in enumerate([*later, first], 1):
            expected = [*map(str, range(min(start, 10), 300)), "end"]
            assert await take(sub, len(expected)) == expected
        await until(lambda: len(proxy.connections) == 1)


async def test_many_readers_of_a_quiet_topic_share_a_connection(cut_client, proxy):
    await cut_client.send("/pub/a", "old")
    subs = await asyncio.gather(*(cut_client.subscribe("/sub/a", last=5) for _ in range(40)))
    await until(lambda: len(proxy.connections) == 1)
    await cut_client.send("/pub/a", "new")
    for sub in subs:
        assert await take(sub, 2) == ["old", "new"]


async def test_a_new_subscription_gets_nothing_of_a_stopped_one(client):
    async with client.subscribe("/sub/a"):
        old = asyncio.gather(*(client.send("/pub/a", "old") for _ in range(100)))
        await old
    async with client.subscribe("/sub/a", last=1) as sub:
        await client.send("/pub/a", "new")
        assert await take(sub, 2) == ["old", "new"]


async def test_history_is_read_in_pages_both_ways(client):
    start = datetime.now(UTC)
    ids = [await client.send("/pub/a b", body) for body in ("one", b"\xff", "three")]
    newest = await client.history("/sub/a b", last=2)
    assert ([message.body for message in newest.messages], newest.more) == ([b"\xff", "three"], True)
    older = await client.history("/sub/a b", last=2, before=newest.messages[0].id)
    assert ([message.id for message in older.messages], older.more, older.lost) == (ids[:1], False, None)
    first = await client.history("/sub/a b", since=start, limit=2)
    rest = await client.history("/sub/a b", after=first.next)
    assert [message.id for message in first.messages + rest.messages] == ids
    with pytest.raises(TypeError, match="datetime"):
        await client.history("/sub/a b", since=timedelta(minutes=5))


async def test_bad_input_is_refused_and_harms_nothing(client):
    for endpoint in [
        "/sub/a",
        "pub/a",
        "/pub/",
        "/pub/100%",
        "/pub/%ff",
        "/pub/a\nb",
        "/pub/\ud800",
        "/pub/" + "a" * 9000,
    ]:
        with pytest.raises(hermod.BadRequestError):
            await client.send(endpoint, "x")
    with pytest.raises(hermod.TooLargeError):
        await client.send("/pub/a", "é" * 600_000)
    with pytest.raises(TypeError, match=r"json\.dumps"):
        await client.send("/pub/a", {"a": 1})
    with pytest.raises(TypeError, match="timedelta"):
        await client.send("/push/a", "x", delay=5)
    with pytest.raises(hermod.BadRequestError, match=r"work\(\)"):
        client.subscribe("/pull/a")
    with pytest.raises(hermod.BadRequestError, match="last") as refusal:
        await client.subscribe("/sub/a?last=few")
    assert (refusal.value.code, refusal.value.endpoint) == ("bad_request", "/sub/a")
    assert await client.send("/pub/a", "x", key="k") == await client.send("/pub/a?key=k", "x")

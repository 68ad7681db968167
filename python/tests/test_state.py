import asyncio
from datetime import timedelta

import pytest

import hermod
from support import go_offline, until


def bodies(snapshot):
    return {key: entry.body for key, entry in snapshot.items()}


async def wait_for_members(watch, *expected):
    async for members in watch:
        if sorted(bodies(members).values()) == list(expected):
            return members
    raise AssertionError("the watch has ended")


async def test_values_are_set_read_and_deleted(client):
    topic = "a/../100% b?"
    await client.set(f"{topic}/below", b"\xff")
    assert await client.get(topic) is None
    id = await client.set(topic, "1", if_id=None)
    value = await client.get(topic)
    assert (value.body, value.id) == ("1", id)
    assert (await client.get(f"{topic}/below")).body == b"\xff"
    with pytest.raises(hermod.ConflictError):
        await client.set(topic, "2", if_id=None)
    await client.set(topic, "2", if_id=id)
    with pytest.raises(hermod.ConflictError):
        await client.delete(topic, if_id=id)
    await client.delete(topic, tree=True)
    assert await client.get(f"{topic}/below") is None


async def test_a_value_expires(client):
    await client.set("a", "1", ttl=timedelta(milliseconds=1))

    async def is_gone():
        return await client.get("a") is None

    assert await until(is_gone)


async def test_a_get_waits_out_an_outage(cut_client, proxy):
    await cut_client.set("a", "1")
    proxy.down()
    get = asyncio.create_task(cut_client.get("a"))
    await until(lambda: cut_client.state == "connecting")
    proxy.up()
    assert (await get).body == "1"


async def test_a_watch_gives_whole_snapshots_across_an_outage(cut_client, proxy, client):
    for name in "abc":
        await client.set(f"dash/{name}", name)
    async with cut_client.watch("dash") as watch:
        first = await anext(watch)
        assert first.changed == {"dash/a", "dash/b", "dash/c"}
        await go_offline(cut_client, proxy)
        await client.delete("dash/a")
        await client.set("dash/b", "new")
        async with cut_client.watch("dash") as late:
            assert await anext(late) == first
        proxy.up()
        second = await anext(watch)
        assert (bodies(second), second.changed) == ({"dash/b": "new", "dash/c": "c"}, {"dash/a", "dash/b"})
        await client.delete("dash/c")
        assert bodies(await anext(watch)) == {"dash/b": "new"}
        assert len(first) == 3


async def test_a_watch_drops_what_a_new_broker_does_not_have(cut_client, broker):
    await cut_client.set("dash/old", "1")
    async with cut_client.watch("dash") as watch:
        await anext(watch)
        await broker.restart()
        snapshot = await anext(watch)
        assert (snapshot, snapshot.changed) == ({}, {"dash/old"})


async def test_a_member_updates_outlasts_an_outage_and_leaves(cut_client, proxy, client):
    async with client.who("room") as watch:
        async with cut_client.join("room/1", "idle") as me:
            before = await wait_for_members(watch, "idle")
            assert list(before.values()) == [hermod.Member("idle", "room/1", None)]
            await go_offline(cut_client, proxy)
            me.update("skipped")
            me.update("busy")
            proxy.up()
            assert bodies(await anext(watch)) == dict.fromkeys(before, "busy")
            for n in range(100):
                me.update(str(n))
            await wait_for_members(watch, "99")
            with pytest.raises(hermod.TooLargeError):
                me.update("x" * 4097)
        await wait_for_members(watch)
        with pytest.raises(hermod.ClosedError):
            me.update("gone")


async def test_members_who_left_in_an_outage_are_dropped(cut_client, proxy, client):
    async with client.join("room", "stays"), client.join("room/1", "leaves") as leaver, cut_client.who("room") as watch:
        await wait_for_members(watch, "leaves", "stays")
        await go_offline(cut_client, proxy)
        await leaver.close()
        proxy.up()
        assert len((await wait_for_members(watch, "stays")).changed) == 1

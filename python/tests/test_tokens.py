import asyncio
import base64
import json
import logging
import time
from datetime import timedelta

import pytest

import hermod
from support import SECRET, go_offline, take, token, until


@pytest.fixture
async def broker(start_broker):
    return await start_broker("--jwt-secret", SECRET, "--public", "/sub/open")


class Issuer:
    """A token function that grants what it is asked for, unless that is barred."""

    def __init__(self, user="ada", **options):
        self.user, self.options, self.barred, self.asked = user, options, {"/pub/barred", "/pull/barred"}, []

    async def __call__(self, endpoints):
        self.asked.append(endpoints)
        return self.user and token(*sorted(set(endpoints) - self.barred), user=self.user, **self.options)


def test_a_signed_token_has_its_claims():
    before = int(time.time())
    signed = token("/sub/é", user="ada", ttl=timedelta(minutes=1), claims={"jti": "one"})
    claims = json.loads(base64.urlsafe_b64decode(signed.split(".")[1] + "=="))
    assert before <= claims["iat"] <= time.time()
    assert claims.pop("exp") - claims.pop("iat") in (60, 61)
    assert claims == {"allow": ["/sub/é"], "sub": "ada", "jti": "one"}


@pytest.mark.parametrize(
    ("secret", "options", "cause"),
    [
        ("short", {"allow": []}, "at least 32"),
        (SECRET, {"allow": "/sub/a"}, "list of paths"),
        (SECRET, {"allow": ["sub/a"]}, "slash"),
        (SECRET, {"allow": [], "user": 7}, "must be a str"),
        (SECRET, {"allow": [], "ttl": 60}, "timedelta"),
        (SECRET, {"allow": ["/sub/a"] * 5000}, "at most"),
    ],
)
def test_a_token_that_would_be_wrong_is_not_signed(secret, options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        hermod.sign_token(secret, **options)


async def test_a_fixed_token_grants_its_paths_and_reaches_no_log(connect, broker, caplog):
    caplog.set_level(logging.DEBUG)
    fixed = token("/bus/a", user="ada")
    client = await connect(broker, token=fixed)
    async with client.subscribe("/bus/a", echo=True) as bus:
        with pytest.raises(hermod.ForbiddenError):
            await client.send("/bus/b", "no")
        with pytest.raises(hermod.ForbiddenError):
            await client.join("room")
        await client.send("/bus/a", "yes")
        assert (await anext(bus)).user == "ada"
    assert fixed[-10:] not in caplog.text
    with pytest.raises(hermod.UnauthorizedError):
        await connect(broker, token="not a token")


async def test_a_revoked_fixed_token_ends_everything(connect, broker):
    client = await connect(broker, token=token("/sub", user="ada"), on_error=lambda error: None)
    sub = await client.subscribe("/sub/a")
    revoking = asyncio.create_task(broker.admin("/revocations", {"user": "ada"}))
    for ended in (anext(sub), client.serve()):
        with pytest.raises(hermod.UnauthorizedError):
            await ended
    assert client.state == "closed"
    await revoking


async def test_a_view_revokes_a_topic_and_then_a_user(broker):
    admin = hermod.BlockingClient(broker.url, token=token("/admin/revocations"))
    ada = hermod.BlockingClient(broker.url, token=token("/pub", user="ada"))
    with pytest.raises(hermod.ForbiddenError):
        ada.revoke(user="bob")
    assert admin.revoke(user="ada", topics=["room 1"], ttl=timedelta(hours=1))
    with pytest.raises(hermod.ForbiddenError):
        ada.send("/pub/room 1", "no")
    ada.send("/pub/room 2", "yes")
    admin.revoke(user="ada")
    with pytest.raises(hermod.UnauthorizedError):
        ada.send("/pub/room 2", "no")


async def test_the_function_is_asked_again_after_a_forbidden(connect, broker):
    client = await connect(broker, token=(issuer := Issuer()))
    async with client.subscribe("/sub/room%201") as sub:
        await asyncio.gather(*(client.send("/pub/room 1", str(n)) for n in range(20)))
        assert await take(sub, 20) == [str(n) for n in range(20)]
        assert issuer.asked == [[], ["/sub/room 1"], ["/sub/room 1", "/pub/room 1"]]
        with pytest.raises(hermod.ForbiddenError):
            await client.send("/pub/barred", "x")
        assert len(issuer.asked) == 4
    await client.set("a", "1")
    assert (await client.get("a")).user == "ada"
    async with client.join("room", "here"), client.who("room") as members:
        assert [member.user for member in (await anext(members)).values()] == ["ada"]

    @client.worker("q")
    async def answer(job):
        return job.user

    assert await client.call("q").result() == "ada"


async def test_a_refused_worker_is_raised_by_serve(connect, broker):
    errors = []
    client = await connect(broker, token=Issuer(), on_error=errors.append)
    with pytest.raises(hermod.ForbiddenError):
        async with client.work("barred", asyncio.Queue().put):
            pass
    with pytest.raises(hermod.ForbiddenError):
        await client.serve()
    assert [error.endpoint for error in errors] == ["/pull/barred"]


async def test_a_token_is_renewed_before_it_expires(connect, broker, monkeypatch):
    monkeypatch.setattr("hermod._tokens._renewal_delay", lambda seconds_left: 0.01)
    states, issuer = [], Issuer()
    await connect(broker, token=issuer, on_state=states.append)
    issuer.options = {"ttl": timedelta(days=2)}

    async def is_renewed():
        return (await broker.admin("/connections"))["connections"][0]["expires"] / 1000 > time.time() + 86400

    await until(is_renewed)
    assert states == ["open"]


async def test_a_refresh_ends_what_the_new_token_does_not_grant(connect, broker):
    errors = []
    client = await connect(broker, token=(issuer := Issuer()), on_error=errors.append)
    async with client.subscribe("/sub/a") as sub, client.join("room") as me:
        issuer.barred |= {"/sub/a", "/join/room"}
        await client.refresh()
        with pytest.raises(hermod.ForbiddenError):
            await anext(sub)
        await until(lambda: errors)
        with pytest.raises(hermod.ForbiddenError):
            me.update("still here?")
    issuer.options = {"ttl": "no time"}
    with pytest.raises(hermod.UnauthorizedError, match="cannot get a token"):
        await client.refresh()
    assert client.state == "open"


async def test_what_waits_is_never_sent_as_another_user(connect, proxy):
    client = await connect(proxy, token=(issuer := Issuer()))
    async with client.subscribe("/sub/a") as sub:
        await go_offline(client, proxy)
        waiting = asyncio.create_task(client.send("/pub/a", "from ada"))
        issuer.user = "bob"
        proxy.up()
        with pytest.raises(hermod.UnauthorizedError, match="another user"):
            await waiting
        await client.send("/pub/a", "from bob")
        message = await anext(sub)
        assert (message.body, message.user) == ("from bob", "bob")


async def test_a_guest_logs_in_and_out(connect, broker):
    client = await connect(broker, token=(issuer := Issuer(user=None)))
    async with client.subscribe("/sub/open") as public:
        with pytest.raises(hermod.UnauthorizedError):
            await client.send("/pub/open", "as a guest")
        issuer.user = "ada"
        await client.refresh()
        await client.send("/pub/open", "as ada")
        assert await take(public, 1) == ["as ada"]
        private = [await client.subscribe("/sub/own", echo=echo) for echo in (False, True)]  # on two connections
        issuer.user = None
        await client.refresh()
        for sub in private:
            with pytest.raises(hermod.UnauthorizedError):
                await anext(sub)


async def test_a_view_starts_a_call_for_a_user(connect, broker):
    view = hermod.BlockingClient(broker.url, token=lambda endpoints: token(*endpoints, user="server"))
    key = await asyncio.to_thread(view.start_call, "q", "hello", for_user="ada", wait=None)
    with pytest.raises(hermod.NotFoundError):
        await (await connect(broker, token=token("/reply/q", user="bob"))).resume("q", key)
    call = await (await connect(broker, token=token("/reply/q", user="ada"))).resume("q", key)
    await asyncio.to_thread(view.cancel_call, "q", key)
    with pytest.raises(hermod.CallCancelledError):
        await call.result()


async def test_a_blocking_client_asks_once_more_after_a_forbidden(broker):
    tokens = [token(), token("/pub/a"), token(), token("/pub/b"), token("/pub/a")]
    view = hermod.BlockingClient(broker.url, token=lambda endpoints: tokens.pop(0))
    assert view.send("/pub/a", "x")
    with pytest.raises(hermod.ForbiddenError):
        view.send("/pub/a", "x")
    assert len(tokens) == 1

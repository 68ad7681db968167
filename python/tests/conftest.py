import asyncio
import contextlib
import functools
import inspect
import os
import subprocess

import pytest

import hermod
from support import ROOT, Broker, Proxy


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Tests wait on conditions, so without a deadline one that goes wrong would wait for ever."""
    test = item.obj

    @functools.wraps(test)
    async def limited(**fixtures):
        async with asyncio.timeout(float(os.environ.get("HERMOD_TEST_SECONDS", 120))):
            await test(**fixtures)

    if inspect.iscoroutinefunction(test):
        item.obj = limited
    return (yield)


@pytest.fixture(scope="session")
def binary(tmp_path_factory):
    if path := os.environ.get("HERMOD_TEST_BINARY"):
        return path
    path = tmp_path_factory.mktemp("bin") / "hermod"
    subprocess.run(["go", "build", "-o", path, "./cmd/hermod"], cwd=ROOT, check=True)
    return path


@pytest.fixture
async def stack():
    async with contextlib.AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def start_broker(binary, stack, tmp_path):
    async def start(*flags, listen="http://127.0.0.1:0"):
        broker = Broker(binary, tmp_path, flags, listen)
        stack.push_async_callback(broker.stop)
        await broker.start()
        return broker

    return start


@pytest.fixture
async def broker(start_broker):
    return await start_broker()


@pytest.fixture
def start_proxy(stack):
    return lambda broker: stack.enter_async_context(Proxy(broker))


@pytest.fixture
async def proxy(start_proxy, broker):
    return await start_proxy(broker)


@pytest.fixture
def connect(stack):
    return lambda server, **options: stack.enter_async_context(
        hermod.Client(server.url, connect_timeout=None, **options)
    )


@pytest.fixture
async def client(connect, broker):
    return await connect(broker)


@pytest.fixture
async def cut_client(connect, proxy):
    """A client that reaches the broker through `proxy`."""
    return await connect(proxy)

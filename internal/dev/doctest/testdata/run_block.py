"""Runs a block of the manual, and fails if it logs an error.

A block that awaits outside of a function gets an event loop, and `broker`, a connected client.
"""

import ast
import asyncio
import inspect
import logging
import os
import sys
from datetime import timedelta
from pathlib import Path

import hermod


class Fatal(logging.StreamHandler):
    def emit(self, record):
        super().emit(record)
        os._exit(1)


async def run_fragment():
    async with hermod.Client(os.environ["HERMOD_URL"]) as names["broker"]:
        await eval(code, names)


logging.basicConfig(level=logging.ERROR, handlers=[Fatal()])
code = compile(Path(sys.argv[1]).read_text(), sys.argv[1], "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
names = {"__name__": "__main__", "asyncio": asyncio, "hermod": hermod, "os": os, "timedelta": timedelta}
print("the block has started")
if code.co_flags & inspect.CO_COROUTINE:
    asyncio.run(run_fragment())
else:
    exec(code, names)

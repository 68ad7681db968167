"""A STAND-IN for a language model: it understands nothing. Replace `stream` with a call to a real one."""

import asyncio
from collections.abc import AsyncIterator


async def stream(prompt: str) -> AsyncIterator[str]:
    text = (
        f"You asked: “{prompt[:200]}” I am a stand-in for a language model, so I cannot answer that. "
        "I only write slowly, to give you time to try things. Reload the page, and this text comes back and goes on. "
        "Kill the broker, and it goes on once the broker is back. Kill the worker, and the next one starts over. "
        "Or press Stop, and the worker stops too. That is all."
    )
    for word in text.split():
        await asyncio.sleep(0.1)
        yield f"{word} "

"""Writes the assistant's answers, and delivers reminders. Run as many as you like."""

import json
import os

import grants
import hermod
import stand_in_model

broker = hermod.Client(os.environ["HERMOD_URL"], token=grants.worker_token)


@broker.worker("assistant", concurrency=8)
async def answer(job: hermod.Job) -> str:
    """The page's Stop button cancels this coroutine."""
    pieces = []
    async for piece in stand_in_model.stream(job.text):
        pieces.append(piece)
        await job.write(piece)
    return "".join(pieces)


@broker.worker("reminders")
async def remind(job: hermod.Job) -> None:
    """The broker vouches for job.user. The job's id names the value, so a job that runs twice reminds once."""
    await broker.set(f"reminders/{job.user}/{job.id}", json.dumps({"text": job.text, "due": True}))


broker.run()

"""Embeds one text at a time, past the server's rate limit. The mended variant sends them all in one request."""

from itertools import cycle

from materials import mock_server, texts
from openai import OpenAI
from stopwatch import SLOW, loop, step

reply = {"data": [{"index": 0, "embedding": [0.5]}]}
client = OpenAI(base_url=mock_server(reply, seconds=0.03, admits=cycle([True, True, False]).__next__), api_key="none")
embeddings, reviews = client.embeddings, texts(24)
with loop():
    for batch in [[text] for text in reviews] if SLOW else [reviews]:
        with step():
            embeddings.create(model="mock", input=batch)  # cause: retries, 429, fewer or larger

"""Asks a hosted model about one text after another. The mended variant asks from a pool."""

from concurrent.futures import ThreadPoolExecutor

from materials import mock_server, texts
from openai import OpenAI
from stopwatch import SLOW, loop, step

reply = {"choices": [{"index": 0, "message": {"role": "assistant", "content": "good"}}]}
client = OpenAI(base_url=mock_server(reply, seconds=0.06), api_key="none")


def label(text):
    messages = [{"role": "user", "content": text}]
    with step():
        answer = client.chat.completions.create(model="mock", messages=messages)  # cause: remote-wait
    return answer.choices[0].message.content


reviews = texts(24)
with ThreadPoolExecutor(8) as pool, loop():
    labels = [label(text) for text in reviews] if SLOW else list(pool.map(label, reviews))

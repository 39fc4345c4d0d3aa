"""Makes a new client for each request, which reads the certificates again."""

import openai
from materials import mock_server, texts
from stopwatch import SLOW, loop, step

address = mock_server({"data": [{"embedding": [1.0]}]}, 0.001)
client = openai.OpenAI(api_key="unused", base_url=address)
client.embeddings.create(model="mock", input="warm")
with loop():
    for text in texts(40):
        with step():
            if SLOW:
                client = openai.OpenAI(api_key="unused", base_url=address)  # cause: repeated-setup, client
        with step():
            client.embeddings.create(model="mock", input=text)

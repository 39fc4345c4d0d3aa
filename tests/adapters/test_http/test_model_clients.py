"""The clients of other model APIs, against a server on 127.0.0.1. They are timed at the HTTP layer."""

import importlib.util
import re

import pytest
from mock_server import PIECE_MS, PRELUDE, REPLY_MS
from support import paths_of

pytestmark = pytest.mark.slow

# Left to their defaults, LiteLLM fetches tables as it is imported, and botocore asks a metadata address for its keys.
OFFLINE = """
import os
for table in ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES"):
    os.environ[f"LITELLM_LOCAL_{table}"] = "True"
os.environ.update(LITELLM_OFFLINE_MODE="True", https_proxy=f"http://{host}", HTTPS_PROXY=f"http://{host}")
os.environ.update(HF_HUB_OFFLINE="1", LITELLM_MODE="PRODUCTION", AWS_EC2_METADATA_DISABLED="true")
os.environ.update(AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull)
def stay_here(event, arguments):
    if event == "socket.getaddrinfo" or (event == "socket.connect" and isinstance(arguments[1], tuple)):
        address = arguments[0] if event == "socket.getaddrinfo" else arguments[1][0]
        if address not in ("127.0.0.1", b"127.0.0.1"):
            print("refused:", address, file=sys.stderr, flush=True); os._exit(3)
sys.addaudithook(stay_here)
messages = [{"role": "user", "content": "hidden-prompt"}]
"""
TOKENS = {"prompt tokens": 7, "new tokens": 3}


@pytest.fixture
def timed(auto, tmp_path):
    def run(program, *keys):
        report = auto(PRELUDE, OFFLINE, program, fake_time=True)
        assert not [path for path in (tmp_path / "out").rglob("*.*") if b"hidden-" in path.read_bytes()]
        run.codes = {finding["code"] for finding in report.findings}
        return {re.sub(r":\d+", "", path): row for path, row in paths_of(report, *keys).items()}

    return run


def after(pieces):
    return pytest.approx(REPLY_MS + pieces * PIECE_MS, rel=0.01)


def test_anthropic(timed):
    pytest.importorskip("anthropic")
    program = """
        import anthropic
        mock_server.sleep_on_the_fake_clock(work)
        client = anthropic.Anthropic(base_url=f"http://{host}", api_key="hidden-key")
        mock_server.failures.append(429)
        with client.messages.stream(model="m", max_tokens=9, messages=messages) as stream:
            print(list(stream.text_stream))
        """
    assert timed(program, "stage", "calls", "errors", "yields", "first_item_p50_ms", "counters") == {
        "POST 127.0.0.1": ("inference", 2, 1, 3, after(3), TOKENS | {"replies of 429": 1}),
        "wait to retry": (None, 1, 0, None, None, {}),
    }
    assert "retries" in timed.codes


def test_ollama(timed):
    pytest.importorskip("ollama")
    program = """
        import ollama
        print([part.message.content for part in ollama.Client(f"http://{host}").chat("m", messages, stream=True)])
        """
    assert timed(program, "stage", "calls", "yields", "first_item_p50_ms", "counters") == {
        "POST 127.0.0.1": ("inference", 1, 3, after(2), TOKENS)
    }


def test_botocore(timed):
    pytest.importorskip("botocore")
    program = """
        import botocore.session
        mock_server.sleep_on_the_fake_clock(work)
        client = botocore.session.get_session().create_client(
            "bedrock-runtime", "us-east-1", endpoint_url=f"http://{host}",
            aws_access_key_id="hidden-id", aws_secret_access_key="hidden-key",
        )
        for _ in range(3):
            mock_server.failures.append(503)
            print(client.invoke_model(modelId="hidden-model", body="{}")["body"].read())
        """
    assert timed(program, "stage", "calls", "errors") == {
        "POST 127.0.0.1": ("inference", 6, 3),
        "wait to retry": (None, 3, 0),
    }
    assert "retries" in timed.codes


def test_litellm(timed):
    if importlib.util.find_spec("litellm") is None:  # importing it here would fetch its tables
        pytest.skip("needs litellm")
    program = """
        import litellm
        litellm.telemetry, litellm.disable_hf_tokenizer_download = False, True
        for model, base in (("openai/m", f"http://{host}/v1"), ("anthropic/m", f"http://{host}")):
            stream = litellm.completion(model, messages, api_base=base, api_key="hidden-key", stream=True, max_tokens=9)
            print([chunk.choices[0].delta.content for chunk in stream])
        """
    assert timed(program, "stage", "calls", "yields", "counters") == {
        "POST 127.0.0.1": ("inference", 2, 6, {"prompt tokens": 14, "new tokens": 6})
    }

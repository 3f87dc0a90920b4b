"""Valves as people type them."""

import random
import string

import pytest

from copilot_pipe.config.endpoint_entries import EndpointEntry, read_named_entries
from copilot_pipe.config.parsing import read_list, read_pairs, read_secret, read_windows
from copilot_pipe.config.settings import Settings
from copilot_pipe.config.valves import AdminValves, PersonalValves
from copilot_pipe.core.errors import PipeError
from copilot_pipe.core.languages.chinese_valves import CHINESE_ADMIN_VALVES, CHINESE_USER_VALVES
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.text import translations
from copilot_pipe.providers.credentials import build_endpoint
from copilot_pipe.providers.dialects.azure import AzureDialect
from copilot_pipe.providers.refusals import Refusal, RefusalKind
from copilot_pipe.providers.wires.event_stream import EventSplitter
from copilot_pipe.sdk.process import runtime_spec

LANGUAGES = "zh-CN zh-HK zh-TW ja-JP ko-KR fr-FR de-DE it-IT es-ES vi-VN id-ID ru-RU"


@pytest.mark.parametrize(
    "text", ["32k", " 32K ", "32000", "32,000", "32 000", "32_000", "３２ｋ", "0.032M"]
)
def test_one_window(text):
    assert read_windows("BYOK_CONTEXT_WINDOW", text) == {"": 32_000}


@pytest.mark.parametrize("separator", [",", ", ", ";", "\n", "\r\n", "，"])
def test_window_pairs(separator):
    text = separator.join(["Llama3:8b = 8k", "org/big: 1,000,000", "64k", ""])
    assert read_windows("BYOK_CONTEXT_WINDOW", text) == {
        "llama3:8b": 8_000,
        "org/big": 1_000_000,
        "": 64_000,
    }


@pytest.mark.parametrize("text", ["32", "32.000", "lots", "a=", "-5k", "a=8k, a=16k", "8k, 16k"])
def test_an_unclear_window_is_named(text):
    with pytest.raises(PipeError, match="BYOK_CONTEXT_WINDOW"):
        read_windows("BYOK_CONTEXT_WINDOW", text)


def test_lists_and_secrets():
    assert read_list('\ufeff a, "b" ;c\r\na，d、e,') == ("a", "b", "c", "d", "e")
    assert read_secret("KEY", ' "Bearer sk-1"\n') == "sk-1"


@pytest.mark.parametrize(
    "text", ['{"A": "sk-secret"', '["sk-secret"]', '{"A": "sk-secret\\r\\nB: c"}']
)
def test_bad_json_names_the_valve_but_no_secret(text):
    with pytest.raises(PipeError, match="BYOK_HEADERS") as caught:
        read_pairs("BYOK_HEADERS", text)
    assert "sk-secret" not in str(caught.value)


@pytest.mark.parametrize("url", ["api.example.com/v1", "ftp://h", "http://", "https://me:pw@h/v1"])
def test_a_bad_address_is_named(url):
    with pytest.raises(PipeError, match="BYOK_BASE_URL"):
        build_endpoint(EndpointEntry(base_url=url))


def test_a_model_name_cannot_steer_the_address():
    fields = {"type": "azure", "base_url": "https://h", "azure_api_version": "1"}
    endpoint = build_endpoint(EndpointEntry(**fields))
    url = AzureDialect().inference_url(endpoint, "../../files?x=", "completions")
    assert (
        str(url)
        == "https://h/openai/deployments/..%2F..%2Ffiles%3Fx%3D/chat/completions?api-version=1"
    )


@pytest.mark.parametrize(
    "text", ['[{"base_url": "x"}]', '[{"name": "a"}, {"name": "A"}]', '{"name": "a", "key": 1}']
)
def test_unclear_endpoints_are_named(text):
    *_, last = read_named_entries(text).values()
    assert isinstance(last, PipeError) and "BYOK_ENDPOINTS" in str(last)


def test_stored_valves_are_read_kindly(tmp_path):
    assert AdminValves(BYOK_TYPE=" OpenAI", TIMEOUT="", OPENWEBUI_UPLOAD_PATH="/x") == AdminValves(
        BYOK_TYPE="openai", TIMEOUT=300
    )
    assert PersonalValves(MAX_MULTIPLIER="", INFINITE_SESSION="ON").INFINITE_SESSION == "on"
    upstreams = AdminValves(COPILOTSDK_CONFIG_DIR="/app/backend/data/.copilot/")
    assert Settings(upstreams, tmp_path).pipe_dir == tmp_path / ".copilot/pipe"


@pytest.mark.parametrize(
    ("words", "window"),
    [
        ("This model's maximum context length is 8,192 tokens.", 8192),
        ("prompt is too long: 210000 tokens > 200000 maximum", 200_000),
        ("request (9000 tokens) exceeds the available context size (8192 tokens)", 8192),
        (
            "The input token count (9) exceeds the maximum number of tokens allowed (1048576).",
            1_048_576,
        ),
        ("prompt token count of 70000 exceeds the limit of 64000", 64_000),
        ("The prompt has 4785 tokens, but the model takes at most 4096, prompt and answer", 4096),
        ("Your input exceeds the context window of this model.", None),
    ],
)
def test_overflow_is_recognised(words, window):
    assert Refusal(400, words).error("host").window == window


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        (400, '{"error": {"message": "API key not valid."}}', RefusalKind.KEY),
        (403, "The input was flagged by moderation", RefusalKind.REQUEST),
        (407, "Proxy Authentication Required", RefusalKind.KEY),
    ],
)
def test_the_words_outweigh_the_status(status, body, kind):
    assert Refusal(status, body).kind is kind


@pytest.mark.parametrize(
    ("data", "kind"),
    [
        ('{"message": "Insufficient credits"}', RefusalKind.QUOTA),
        ('{"error": {"message": "The server is overloaded"}}', RefusalKind.SERVER),
        ('{"detail": "Internal server error"}', RefusalKind.SERVER),
        ("Invalid API key", RefusalKind.KEY),
    ],
)
def test_an_event_that_is_an_error_by_its_name_alone(data, kind):
    stream = f"event: error\ndata: {data}\n\ndata: {{}}\n\n".encode()
    error, following = EventSplitter().feed(stream)
    assert Refusal.in_reply(error["error"]).kind is kind and following == {}


@pytest.mark.parametrize(("typed", "models"), [('["a", "b[1m]"]', ("a", "b[1m]")), (" * ", ())])
@pytest.mark.parametrize("path", ["api/chat", "v1/completions/", "v1/chat/completions"])
def test_an_endpoint_as_it_is_copied_from_elsewhere(typed, models, path):
    endpoint = build_endpoint(EndpointEntry(base_url=f"http://a.example/{path}", models=typed))
    assert (str(endpoint.root), endpoint.models) == ("http://a.example/v1", models)


@pytest.mark.parametrize("language", LANGUAGES.split())
def test_each_language_names_the_same_values(language):
    def names(text):
        return {name for _, name, _, _ in string.Formatter().parse(text) if name}

    table = translations(f" {language},en;q=0.9")
    assert [key for key, text in table.items() if names(key.value) != names(text)] == []
    assert table.keys() >= translations("de").keys() > {Say.stopped}


def test_chinese_is_complete():
    assert translations("zh-CN").keys() == set(Say)
    assert CHINESE_ADMIN_VALVES.keys() == AdminValves.model_fields.keys()
    assert CHINESE_USER_VALVES.keys() == PersonalValves.model_fields.keys()
    first = ["GH_CLIENT_ID", "GH_TOKEN", "BYOK_BASE_URL", "BYOK_API_KEY"]
    assert list(AdminValves.model_fields)[:4] == first


def test_any_window_text_is_read_or_named():
    chooser = random.Random(1)
    for _ in range(3_000):
        text = "".join(chooser.choices("0123456789kKm=:,;. a\n_", k=chooser.randrange(14)))
        try:
            assert all(size >= 1_000 for size in read_windows("BYOK_CONTEXT_WINDOW", text).values())
        except PipeError as error:
            assert "BYOK_CONTEXT_WINDOW" in str(error)


@pytest.mark.parametrize(
    "typed", ['"/opt/my copilot"\n', "\t'/opt/my copilot'", "“/opt/my copilot”"]
)
def test_a_path_in_quotes(typed, tmp_path):
    settings = Settings(AdminValves(COPILOT_CLI_PATH=typed), tmp_path)
    assert runtime_spec(settings).executable == "/opt/my copilot"

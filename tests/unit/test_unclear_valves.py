"""A valve or a parameter that cannot be read as meant is named."""

from functools import reduce
from pathlib import Path

import pytest

from copilot_pipe.config.overrides import ParameterLayer, valve_named
from copilot_pipe.config.package_names import read_packages
from copilot_pipe.config.parsing import read_json, read_list, read_pairs
from copilot_pipe.config.settings import Settings
from copilot_pipe.config.valves import AdminValves, PersonalValves
from copilot_pipe.core.errors import SettingError

# These are OpenAI's, Anthropic's, OpenRouter's, LiteLLM's, Ollama's, vLLM's and llama.cpp's.
PROVIDERS_PARAMETERS = """
    reasoning reasoning_effort reasoningEffort reasoning_format reasoning_budget reasoning_tags
    include_reasoning thinking think enable_thinking thinking_budget debug logprobs top_logprobs
    session_id models model max_tokens max_retries max_budget max_tool_calls stream_timeout
    request_timeout compact_threshold compact_token_threshold context_management context_window
    enable_search tool_choice tools host keep_alive num_ctx top_k min_p verbosity service_tier
    api_version base_url api_key extra_headers mcp_servers skills timings_per_token user ttl
"""


def under(*layers, **valves):
    layers = [ParameterLayer(parameters, "Helper") for parameters in layers]
    return reduce(Settings.under, layers, Settings(AdminValves(**valves), Path()))


def test_no_providers_parameter_is_taken_for_a_valve():
    assert list(filter(valve_named, PROVIDERS_PARAMETERS.split())) == []
    assert [name for name in AdminValves.model_fields if valve_named(name) != name] == []


@pytest.mark.parametrize(
    ("typed", "valve"),
    [
        ("shell_acess", "SHELL_ACCESS"),
        ("shellAccess", "SHELL_ACCESS"),
        ("shell_access:", "SHELL_ACCESS"),
        ("sesison_mode", "SESSION_MODE"),
        ("enable_mcp_servers", "ENABLE_MCP_SERVER"),
        ("pakage_install", "PACKAGE_INSTALLS"),
        ("byok_apikey", "BYOK_API_KEY"),
    ],
)
def test_a_near_miss_is_named_without_its_value(typed, valve):
    with pytest.raises(SettingError, match=f"`{typed}`.*Helper.*{valve}") as refusal:
        under({typed: "sk-secret"})
    assert "sk-secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("typed", "names"),
    [
        *((text, {"*"}) for text in ("*", " All ", "“*”", "＊", "ON", "*, numpy")),
        *((text, set()) for text in ("", "Off", "none", "[]", "disabled")),
        *(
            (text, {"a-b", "c"})
            for text in ("A_b, c", "a.b c", "- a-b\r\n- c", "[“a-b”, “c”]", "a-b；c,")
        ),
    ],
)
def test_packages_are_read_as_people_type_them(typed, names):
    assert read_packages(typed) == names


@pytest.mark.parametrize(
    "typed",
    [
        *("all except torch", "*, !torch", "*, -torch", "* but torch", "no torch", "not torch"),
        *("tout sauf torch", "duckdb==1.1", "duckdb>=1,<2", "duckdb 1.1", "torch*", "off, numpy"),
    ],
)
def test_unclear_packages_are_named_wherever_they_are_set(typed):
    with pytest.raises(SettingError, match=r"PACKAGE_INSTALLS cannot use .*Helper"):
        under({"package_installs": typed})
    narrowed = under({"package_installs": "torch, duckdb"}, PACKAGE_INSTALLS=typed)
    with pytest.raises(SettingError, match="PACKAGE_INSTALLS cannot use"):
        read_packages(narrowed.admin.PACKAGE_INSTALLS)


def test_two_spellings_of_a_package_or_a_valve_both_count():
    narrowed = under({"package_installs": "Scikit_Learn"}, PACKAGE_INSTALLS="scikit-learn, six")
    assert narrowed.admin.PACKAGE_INSTALLS == "scikit-learn"
    assert under({"shell_access": "off", "SHELL_ACCESS": "auto"}).admin.SHELL_ACCESS == "off"


def test_pasted_lists_hold_when_they_are_joined():
    admin = under({"exclude_keywords": "c"}, EXCLUDE_KEYWORDS='["a", "b"]').admin
    settings = Settings(admin, Path(), PersonalValves(EXCLUDE_KEYWORDS="[d, e]"))
    assert settings.excluded_keywords == tuple("abcde")
    assert read_list('["opus[1m]", "b"], [free] c') == ("opus[1m]", "b", "[free] c")


@pytest.mark.parametrize("typed", ["*opus*", "gpt-4*", "opus|o1", "^o1", "!mini"])
def test_a_pattern_that_would_withhold_nothing_is_named(typed):
    settings = under(EXCLUDE_KEYWORDS=typed, DISABLED_SKILLS=typed)
    for name in ("excluded_keywords", "disabled_skills"):
        with pytest.raises(SettingError, match="takes no patterns"):
            getattr(settings, name)


def test_numbers_and_json_are_not_guessed():
    with pytest.raises(SettingError, match="whole number"):
        under({"tool_timeout": "1.000"})
    with pytest.raises(SettingError, match='"base_url" two values'):
        read_json("BYOK_ENDPOINTS", '[{"base_url": "a", "api_key": "k", "base_url": "b"}]')
    assert read_pairs("CUSTOM_ENV_VARS", '{"CI": true}') == {"CI": "true"}

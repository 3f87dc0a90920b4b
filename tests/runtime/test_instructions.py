"""The runtime writes the agent's instructions, and the pipe adds what is true here."""

import pytest

from harness.direct import DirectChat
from harness.provider import official_model
from harness.wires import call

RULE = "<rules_for_code_changes>"
FAMILIES = {
    "my-llama": RULE,
    "anthropic/claude-sonnet-4.6": "<exploration_and_reading_files>",
    "openai/gpt-5.4": "<editing_constraints>",
    "gemini-3-pro-preview": "<search_and_edit_precision>",
    "copilot-gpt-5.4": "<editing_constraints>",
}
FALSE_HERE = (
    *("command-line interface", "software engineering tasks", "sandboxed environment", "LSP"),
    *("working directory", "Session folder", "session workspace", "system_notification"),
    *("absolute", "100 words", "copilot-pipe-", "Version number", "Available tools", "Lxxx"),
)


@pytest.fixture
def pipe(make_pipe, provider):
    provider.official_models = [official_model("gpt-5.4", supported_endpoints=["/responses"])]
    return make_pipe(official=True)


async def test_each_family_gets_its_rules_and_tools_and_nothing_false(pipe, provider):
    for model, own_rule in FAMILIES.items():
        assert not (await DirectChat(pipe, model).say("hi")).error
        system, tools = provider.last.system.replace("absolutely", ""), provider.last.tools
        assert RULE in system and own_rule in system and "You have a workspace" in system
        assert [words for words in FALSE_HERE if words in system] == [], model
        assert ("apply_patch" in system) == ("apply_patch" in tools) == ("gpt" in model)
    assert all(seen.chat == [("user", "hi")] for seen in provider.requests)  # No other went out.


async def test_users_and_workers_send_the_same_bytes(pipe, make_pipe, provider):
    await DirectChat(pipe).say("hi")
    await DirectChat(make_pipe(), user="bob").say("hi")
    first, second = provider.requests
    assert first.body == second.body


@pytest.mark.parametrize("model", ["my-llama", "copilot-gpt-5.4"])
async def test_a_sub_agent_gets_the_rules_and_the_facts_once(pipe, provider, model):
    provider.say(call("task", agent_type="helper", prompt="Count."), "Three.", "Done.")
    await DirectChat(pipe, model).say("hi")
    system = provider.requests[1].system
    assert [system.count(part) for part in (RULE, "You have a workspace", "a sub-agent,")] == [
        1
    ] * 3


async def test_a_small_window_and_a_plain_chat_get_none_of_it(make_pipe, provider):
    await DirectChat(make_pipe(BYOK_CONTEXT_WINDOW="15k")).say("hi")
    assert RULE not in provider.last.system and provider.last.tokens < 1_500
    await DirectChat(make_pipe(), ENABLE_AGENT_TOOLS=False).say("hi")
    assert provider.last.system == ""


async def test_no_rule_names_a_shell_that_the_agent_lacks(make_pipe, provider):
    await DirectChat(make_pipe(SHELL_ACCESS="off"), "claude-sonnet-4.6").say("hi")
    system = provider.last.system
    assert RULE in system and "bash" not in system and "You have no shell" in system


async def test_another_familys_tools_still_run(pipe, provider):
    provider.say(
        call("create", path="a", file_text="one"),
        call("edit", path="a", old_str="one", new_str="two"),
        call("grep", pattern="two"),
    )
    assert (await DirectChat(pipe, "openai/gpt-5.4").say("hi")).results[-1] == "./a"

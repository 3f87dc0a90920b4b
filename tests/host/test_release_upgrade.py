"""Today's file pasted over each released one, in an Open WebUI that has only known the release."""

import json
import re
from types import SimpleNamespace

import pytest

from harness.billing import billed
from harness.needs import RELEASES, released_file
from harness.openwebui import FUNCTION_ID, Host, wait_until
from harness.provider import GITHUB_TOKEN, official_model
from harness.wires import call

FIRST_RELEASE = RELEASES[-1]  # It had neither a ledger nor versions of files.
since_the_second_release = pytest.mark.parametrize("release", RELEASES[:-1], indirect=True)
VALVES = f"/api/v1/functions/id/{FUNCTION_ID}/valves"
USER_VALVES = f"{VALVES}/user"
# Ids that chats and workspace models may have stored, with the path and model that they reach.
ROUTES = {
    "my-llama": ("/v1/chat/completions", "my-llama"),
    "byok:second/gpt-4.1": ("/v1/responses", "gpt-4.1"),
    "github_copilot_sdk-fake-official": ("/capi/chat/completions", "fake-official"),
    "copilotsdk-fake-official": ("/capi/chat/completions", "fake-official"),
}
ONE_OF_EACH = ("my-llama", "byok:second/gpt-5", "github_copilot_sdk-dear")
# These are no longer offered. A call that has them still runs.
IGNORED_ARGUMENTS = {
    "bash": ["description"],
    "task": ["description", "name"],
    "view": ["forceReadLargeFiles"],
}
# Calls as the release's tools took them, each with a part of its result.
TOOL_CALLS = [
    (call("create", path="plan.txt", file_text="first draft"), "plan.txt"),
    (call("edit", path="plan.txt", old_str="first", new_str="second"), "plan.txt"),
    (call("view", path="plan.txt"), "second draft"),
    (call("glob", pattern="*.txt"), "plan.txt"),
    (call("grep", pattern="second"), "plan.txt"),
    (call("bash", command="tr a-z A-Z < plan.txt", description="shout"), "SECOND DRAFT"),
    (call("publish_file_from_workspace", filename="plan.txt"), "download_url"),
    (call("update_todos", todos=[{"title": "Draft", "status": "done"}]), "shown"),
    (call("manage_skills", action="list", output_format="json"), "Haiku"),
    (call("skill", skill="Haiku"), "Five, seven, five."),
]


def fill_every_valve(user, path, **chosen):
    """As the host's dialog does, which stores the valves that were left alone too."""
    fields = user.get(f"{path}/spec")["properties"]
    user.post(f"{path}/update", {name: field["default"] for name, field in fields.items()} | chosen)
    return SimpleNamespace(fields=fields, values=user.get(path))


def offered_tools(user, provider):
    """Each tool's schema. A browser adds some tools, and so does a model of another family."""
    schemas = {}
    for model in ("my-llama", "byok:second/gpt-5"):
        user.chat(f"{FUNCTION_ID}.{model}").say("hi", session_id="a-socket")
        for tool in provider.last.body["tools"]:
            function = tool.get("function", tool)
            schemas[function["name"]] = function.get("parameters", {})
    return schemas


def accepted_values(schema):
    """The types that a JSON schema allows, or its choices if it lists them."""
    options = schema.get("anyOf", [schema])
    return {value for option in options for value in option.get("enum", [option.get("type")])}


def assert_still_accepted(old_fields, new_fields):
    assert old_fields.keys() <= new_fields.keys()
    for name, field in old_fields.items():
        now = accepted_values(new_fields[name])
        takes_any_text = "string" in now and field.get("type") == "string"
        assert takes_any_text or accepted_values(field) <= now, name


def totals(chat):
    """Requests, input tokens and output tokens, from the last row of /context."""
    (row,) = (line for line in chat.say("/context").text.splitlines() if "**Total**" in line)
    counts = re.findall(r"(?<=\| )\d[\d,]*(?= \|)", row)
    return [int(number.replace(",", "")) for number in counts[:3]]


def offer_models(provider):
    provider.reset()
    provider.models += [{"id": "gpt-5"}, {"id": "banned-model"}]
    provider.official_models += [official_model("dear", 2), official_model("too-dear", 10)]


def configure(old, provider):
    second = {"name": "second", "base_url": f"{provider.url}/v1", "wire_api": "responses"}
    old.admin_valves = fill_every_valve(
        old.admin,
        VALVES,
        GH_TOKEN=GITHUB_TOKEN,
        BYOK_BASE_URL=f"{provider.url}/v1",
        BYOK_API_KEY="sk-admin-key",
        BYOK_HEADERS='{"X-Team": "docs"}',
        BYOK_CONTEXT_WINDOW="40k",
        BYOK_ENDPOINTS=json.dumps([second | {"api_key": "sk-second-key"}]),
        INFINITE_SESSION_BYOK=True,
        MAX_MULTIPLIER=2,
        EXCLUDE_KEYWORDS="banned",
        LIST_OWN_MODEL=True,
        CUSTOM_ENV_VARS=json.dumps({"COPILOT_DEBUG_GITHUB_API_URL": provider.url}),
    )
    old.user_valves = fill_every_valve(
        old.bob,
        USER_VALVES,
        BYOK_API_KEY="sk-bobs-key",
        BYOK_MODELS="gpt-4.1",
        INFINITE_SESSION_BYOK="off",
        MAX_MULTIPLIER=1,
        ENABLE_AGENT_TOOLS=False,
    )
    # On a busy machine, the first menu can come before the lists.
    wait_until(lambda: all(f"{FUNCTION_ID}.{id}" in old.admin.models() for id in ONE_OF_EACH), 60)
    old.models = old.admin.models()


def make_chats(old, provider):
    ann = old.ann
    old.files_chat = ann.chat()
    provider.say(
        call("manage_skills", action="create", skill_name="Haiku", content="Five, seven, five."),
        call("bash", command="echo edited >> upload.txt; echo made > made.txt", description="do"),
        call("publish_file_from_workspace", filename="made.txt"),
        call("render_todo_widget", force=True),  # The chat must go on although this tool is gone.
        "Done.",
    )
    reply = old.files_chat.say("Make files.", [ann.upload("upload.txt", b"uploaded\n")])
    old.download_url = json.loads(reply.results[2])["download_url"]
    old.files_prompt = provider.last.chat

    old.compacted_chat, old.long_chat, old.counted_chat = ann.chat(), ann.chat(), ann.chat()
    old.compacted_chat.say("An early question. " * 200)
    old.compacted_chat.say("/compact now")
    while len(provider.summaries) < 2 and len(provider.requests) < 40:
        old.long_chat.say("An early question. " + "the " * 4_000)
    old.long_chat.say("A late question.")
    old.summaries = [f"SUMMARY {seen.number}" for seen in provider.summaries]

    old.counted_chat.say("One. " * 800)
    old.counted_chat.say("/compact now")
    old.counted_chat.say("Two.")
    old.totals = totals(old.counted_chat)


def make_versions(old, provider):
    """A chat whose three replies each left another version of one file."""
    old.versions_chat, old.version_leaves = old.ann.chat(), {}
    for word in ("one", "two", "three"):
        large = "; truncate -s 101M large" * (word == "three")  # Release 1.1 gave it no version.
        command = f"echo {word} >> log.txt; echo > {word}.txt{large}"
        provider.say(call("bash", command=command), "Done.")
        old.versions_chat.say(f"Add {word}.")
        old.version_leaves[word] = old.versions_chat.leaf


def spend(old, provider):
    old.cat = old.admin.add_user("cat")
    provider.say(billed(cost=3), billed(cost=4))
    for _ in range(2):
        old.cat.chat().say("hi")
    old.cats_usage = usage_row(old.admin, "cat")


def usage_row(admin, name):
    (row,) = (row for row in admin.chat().say("/usage all").text.splitlines() if f"`{name}`" in row)
    cells = [cell.strip() for cell in row.strip("|").split("|")]
    return sorted(cells, key=lambda cell: "$" in cell)  # Earlier releases have the cost last.


@pytest.fixture(scope="module", params=RELEASES)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def upgraded(release, tmp_path_factory, shared_provider):
    host = Host(
        tmp_path_factory.mktemp("release"),
        BYPASS_MODEL_ACCESS_CONTROL="true",
        USER_PERMISSIONS_WORKSPACE_SKILLS_ACCESS="true",
    )
    try:
        admin = host.sign_up()
        old = SimpleNamespace(admin=admin, ann=admin.add_user("ann"), bob=admin.add_user("bob"))
        offer_models(shared_provider)
        shared_provider.is_strict = release != FIRST_RELEASE  # It sent what strict ones refuse.
        admin.save_function(content=released_file(release))
        configure(old, shared_provider)
        make_chats(old, shared_provider)
        if release != FIRST_RELEASE:
            make_versions(old, shared_provider)
            spend(old, shared_provider)
        old.tools = offered_tools(old.ann, shared_provider)
        admin.save_function()
        admin.models()
        yield old
    finally:
        host.stop()


@pytest.fixture
def old(upgraded, provider):
    """What the release made and showed. Today's file is in its place by now."""
    offer_models(provider)
    return upgraded


def test_a_chat_goes_on_with_its_workspace(old, provider):
    provider.say(call("bash", command="cat upload.txt made.txt", description="read"))
    reply = old.files_chat.say("Read them.")
    assert provider.requests[0].chat == [
        *(*old.files_prompt, ("assistant", "Done."), ("user", "Read them."))
    ]
    assert reply.results[0].startswith("uploaded\nedited\nmade\n")
    assert old.ann.http.get(old.download_url).text == "made\n"


def test_summaries_are_not_paid_for_again(old, provider):
    for chat, summary in zip((old.compacted_chat, old.long_chat), old.summaries, strict=True):
        assert not chat.say("And now?").error
        assert summary in provider.last.chat[0][1]
    assert "An early question" not in str(provider.requests[0].chat)
    assert len(provider.requests) == 2


def test_totals_are_kept_and_added_to(old, provider):
    requests, input_tokens, output_tokens = old.totals
    assert requests == 3 and totals(old.counted_chat) == old.totals
    usage = old.counted_chat.say("Three.").usage
    assert totals(old.counted_chat) == [
        *(requests + 1, input_tokens + provider.last.tokens, output_tokens + usage["output_tokens"])
    ]


@since_the_second_release
def test_each_branch_finds_its_version_of_the_files(old, provider):
    chat = old.versions_chat
    for word, files in (
        ("three", "log.txt one.txt three.txt two.txt one two three"),
        ("one", "log.txt one.txt one"),
        ("two", "log.txt one.txt two.txt one two"),
    ):
        chat.leaf = old.version_leaves[word]
        provider.say(call("bash", command="echo *.txt $(cat log.txt)"), "Done.")
        assert chat.say("Read them.").results[0].splitlines()[0] == files
    chat.leaf = old.version_leaves["two"]
    difference = chat.say("/diff log.txt").text
    assert "+two" in difference and "+one" not in difference
    chat.leaf = old.version_leaves["three"]
    provider.say(call("bash", command="stat -c %s large"), "Done.")
    assert chat.say("Measure it.").results[0].startswith(str(101 << 20))


@since_the_second_release
def test_the_ledger_is_kept_and_added_to_and_counts_against_a_budget(old, provider):
    assert usage_row(old.admin, "cat") == old.cats_usage
    assert (old.cats_usage[1], old.cats_usage[-1]) == ("2", r"\$7.00")
    before = old.admin.get(VALVES)
    old.admin.set_valves(**before | {"USER_BUDGET": "$8/month", "BYOK_PRICES": "my-llama=1/1"})
    try:
        provider.say(billed("The last one.", cost=2))
        assert old.cat.chat().say("hi").text == "The last one."
        assert "budget" in old.cat.chat().say("hi").error and len(provider.requests) == 1
    finally:
        old.admin.set_valves(**before)
    row = usage_row(old.admin, "cat")
    assert (row[1], row[-1]) == ("3", r"\$9.00")


def test_every_valve_keeps_its_name_its_choices_and_its_value(old):
    for user, path, before in (
        (old.admin, VALVES, old.admin_valves),
        (old.bob, USER_VALVES, old.user_valves),
    ):
        unset = {name for name, field in before.fields.items() if field["default"] is None}
        assert before.values.keys() | unset == before.fields.keys()
        assert_still_accepted(before.fields, user.get(f"{path}/spec")["properties"])
        user.post(f"{path}/update", user.get(path))  # the host drops what the file does not know
        assert user.get(path).items() >= before.values.items()


def test_stored_valves_take_effect(old, provider):
    anns, bobs = old.ann.chat(), old.bob.chat(f"{FUNCTION_ID}.own_model")
    anns.say("hi")
    assert provider.last.headers["authorization"] == "Bearer sk-admin-key"
    assert provider.last.headers["x-team"] == "docs"
    report = anns.say("/context").text
    assert "40,000" in report and "**Compaction**: on" in report
    bobs.say("hi")
    assert provider.last.headers["authorization"] == "Bearer sk-bobs-key"
    assert (provider.last.model, provider.last.tools) == ("gpt-4.1", [])
    assert "**Compaction**: off" in bobs.say("/context").text


def test_the_menu_keeps_its_ids(old):
    assert f"{FUNCTION_ID}.github_copilot_sdk-dear" in old.models
    models = old.admin.models()
    assert models.keys() >= old.models.keys()
    assert not [id for id in models if "banned" in id or "too-dear" in id]


def test_model_ids_reach_the_same_models(old, provider):
    for number, (id, route) in enumerate(ROUTES.items()):
        assert not old.admin.chat(old.admin.add_model(f"preset-{number}", id)).say("hi").error
        assert (provider.last.path, provider.last.model) == route


def test_every_tool_keeps_its_name_and_arguments(old, provider):
    assert old.tools.keys() >= {reply.calls[0][0] for reply, _ in TOOL_CALLS}
    tools = offered_tools(old.ann, provider)
    on_demand = set(
        re.findall(
            r"\w+", str(provider.last.body["tools"][provider.last.tools.index("call_other_tool")])
        )
    )
    assert old.tools.keys() - tools.keys() - on_demand <= {"render_todo_widget"}
    for name in old.tools.keys() & tools.keys():
        schema = old.tools[name]
        for ignored in IGNORED_ARGUMENTS.get(name, ()):
            schema["properties"].pop(ignored, None)
        assert_still_accepted(schema.get("properties", {}), tools[name].get("properties", {}))
        needed = {*schema.get("required", ()), *(["old_str"] if name == "edit" else [])}
        assert set(tools[name].get("required", ())) <= needed, name  # `edit` always failed without.


def test_tools_run_with_the_releases_arguments(old, provider):
    provider.say(*(reply for reply, _ in TOOL_CALLS))
    reply = old.ann.chat().say("Work.")
    for result, (_, expected) in zip(reply.results, TOOL_CALLS, strict=True):
        assert expected in result
    assert {item["status"] for item in reply.items("function_call_output")} == {"completed"}


def test_commands(old, provider):
    chat = old.admin.chat()
    chat.say("A question. " * 200)
    report = chat.say("/doctor").text
    (fault,) = (line for line in report.splitlines() if "❌" in line)
    assert "✅" in report and "(OFFLINE_MODE)" in fault  # This host can fetch no renderers.
    assert "my-llama" in chat.say("/context").text and len(provider.requests) == 1
    assert not chat.say("/compact the question").error and len(provider.summaries) == 1

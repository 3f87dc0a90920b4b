"""An agent's entry sends what the model behind it would be sent on the host's own connection."""

import json
import uuid

import pytest

from harness.openwebui import EVERYONE, FUNCTION_ID, wait_until
from harness.wires import Reply, call
from tests.host.test_company_rules import CARD, add_filter  # noqa: F401

ON_HOST = f"{FUNCTION_ID}.byok:@host/"
LOOK = call("glob", pattern="*")
PIXEL = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGA"
    "hKmMIQAAAABJRU5ErkJggg=="
)
REDACTOR = """
import re

class Filter:
    def inlet(self, body):
        for message in body["messages"]:
            if message["role"] in ("user", "system"):
                message["content"] = re.sub(r"\\d{4}( \\d{4}){3}", "[card]", message["content"])
        return body
"""
COUNTER = """
class Filter:
    runs = 0

    def inlet(self, body):
        self.runs += 1
        body["messages"][-1]["content"] += f" (run {self.runs})"
        return body
"""
GUARD = """
class Filter:
    def inlet(self, body, __model__):
        assert body["model"] == __model__["id"] and "@host" not in body["model"]
        said = body["messages"][-1]["content"]
        if "classified" in said:
            raise Exception("That stays here.")
        if "private" in said:
            body["model"] = "local"
        if "papers" in said:
            del body["files"]
        return body | {"messages": body["messages"][-1:], "temperature": 0.25}
"""
ECHO = '''
class Tools:
    def echo(self, record: dict) -> str:
        """Repeat a record."""
        return repr(record)
'''


@pytest.fixture
def add_model(admin, valves, provider):
    """Adds a model to the host's connection, with these settings."""

    def add(params=(), **meta):
        provider.models.append({"id": (name := f"llama-{uuid.uuid4().hex[:8]}")})
        save(admin, name, params, **meta)
        admin.post("/openai/config/update", before | connection | {"ENABLE_OPENAI_API": True})
        wait_until(lambda: {name, ON_HOST + name} <= admin.models().keys())
        return name

    before = admin.get("/openai/config")
    connection = {"OPENAI_API_BASE_URLS": [f"{provider.url}/v1"], "OPENAI_API_KEYS": ["sk-host"]}
    admin.set_valves(**valves, HOST_MODELS="*")
    yield add
    admin.post("/openai/config/update", before)


@pytest.fixture
def attach(add_filter):  # noqa: F811
    return lambda *contents: [add_filter(content, is_global=False) for content in contents]


def save(admin, id, params=(), base=None, **meta):
    form = {"id": id, "name": id, "base_model_id": base, "meta": meta, "params": dict(params)}
    admin.post("/api/v1/models/create", form | {"access_grants": EVERYONE})
    admin.models()
    return id


def all_sent(provider):
    return json.dumps([seen.body for seen in provider.requests])


def test_an_inlet_redacts_as_on_the_model_itself(ann, admin, provider, add_model, attach):
    model = add_model({"system": "Our own is 1234 1234 1234 1234."}, filterIds=attach(REDACTOR))
    preset = save(admin, f"on-{model}", base=ON_HOST + model)
    messages = [{"role": "system", "content": f"Mine: {CARD}"}, {"role": "user", "content": CARD}]
    for id in (model, ON_HOST + model, preset):
        ann.post("/api/chat/completions", {"model": id, "messages": messages})
        assert provider.last.system.endswith("Our own is 1234 1234 1234 1234.\nMine: [card]")
        ann.chat(id).say(CARD)
    assert [seen.chat for seen in provider.requests] == [[("user", "[card]")]] * 6


def test_an_inlet_runs_once_for_a_message(ann, admin, provider, add_model, attach):
    model = add_model(filterIds=(ids := attach(COUNTER)))
    provider.say(LOOK, LOOK, "Done.")
    ann.chat(ON_HOST + model).say("Go")
    assert [seen.chat[0][1] for seen in provider.requests] == ["Go (run 1)"] * 3
    task = {
        "model": ON_HOST + model,
        "prompt": "Go",
        "messages": [{"role": "user", "content": "Go"}],
    }
    ann.post("/api/v1/tasks/emoji/completions", task)
    ann.chat(save(admin, f"on-{model}", base=ON_HOST + model, filterIds=ids)).say("Go")
    assert provider.last.chat == [("user", "Go (run 2)")]


@pytest.mark.parametrize("is_default", [False, True])
def test_a_toggle_follows_its_default(ann, provider, add_model, attach, is_default):
    ids = attach(REDACTOR + "    toggle = True\n")
    model = add_model(filterIds=ids, defaultFilterIds=ids if is_default else [])
    ann.chat(ON_HOST + model).say(CARD)
    assert provider.last.chat == [("user", "[card]" if is_default else CARD)]


def test_summaries_recall_and_files_hold_under_an_inlet(ann, provider, add_model, attach):
    chat = ann.chat(ON_HOST + add_model(filterIds=attach(REDACTOR)))
    provider.say(call("bash", command="echo kept > note"), "Noted.")
    chat.say(f"My card {CARD} for {chat.id}. " + "Please. " * 1_500)
    chat.say("/compact now")
    delegate = call("task", agent_type="helper", prompt="Look.")
    provider.say(call("recall", query="card"), call("bash", command="cat note"), delegate)
    recalled, note, _ = chat.say(f"Again, {CARD}.").results
    assert "My card [card]" in recalled and note.startswith("kept")
    chat.say("And now?")
    assert len(provider.summaries) == 1 and "SUMMARY" in provider.last.chat[0][1]
    assert CARD not in all_sent(provider) and not provider.refusals


@pytest.mark.parametrize("guarded", [0, 1], ids=["the chat's", "its own"])
def test_a_compaction_model_gets_redacted_text(
    ann, admin, valves, provider, add_model, attach, guarded
):
    ids = attach(REDACTOR)
    model, cheap = (add_model(filterIds=ids if n == guarded else []) for n in range(2))
    admin.set_valves(**valves, HOST_MODELS="*", COMPACTION_MODEL=ON_HOST + cheap)
    chat = ann.chat(ON_HOST + model)
    chat.say(f"My card {CARD} for {chat.id}. " + "Please. " * 1_500)
    chat.say("/compact now")
    (summary,) = provider.summaries
    assert summary.model == cheap and "My card [card]" in summary.chat[0][1]


def test_an_inlet_can_clip_tune_and_refuse(ann, provider, add_model, attach):
    chat = ann.chat(ON_HOST + add_model(filterIds=attach(GUARD)))
    chat.say("One")
    chat.say("Two")
    assert (provider.last.chat, provider.last.body["temperature"]) == ([("user", "Two")], 0.25)
    assert "That stays here." in chat.say("It is classified.").error
    assert '"model"' in chat.say("It is private.").error
    form = chat.form("My papers.", files := [ann.upload("a.txt", b"text")])
    ann.post("/api/chat/completions", form | {"files": files})
    assert '"files"' in wait_until(chat.finished_reply).error and len(provider.requests) == 2


def test_a_callers_request_arrives_or_is_refused_by_name(ann, provider, add_model):
    provider.enforce("arrays_need_items")
    model, image = add_model(), {"type": "image_url", "image_url": {"url": PIXEL, "detail": "low"}}
    body = {"messages": [{"role": "user", "name": "Ada", "content": [image]}], "seed": 7}
    for id in (model, ON_HOST + model):
        ann.post("/api/chat/completions", body | {"model": id})
        assert (provider.last.body["messages"][-1:], provider.last.body["seed"]) == (
            body["messages"],
            7,
        )
    body["model"] = ON_HOST + model
    refused = ann.http.post("/api/chat/completions", json=body | {"n": 2, "logprobs": True})
    assert refused.status_code == 400 and "n, logprobs" in refused.json()["error"]["message"]
    schema = {"type": "object", "properties": {"tags": {"type": "array"}}}
    tools = [{"type": "function", "function": {"name": "tag", "parameters": schema}}]
    ann.post("/api/chat/completions", body | {"tools": tools})
    assert provider.last.tools == ["tag"] and not provider.refusals


def test_a_caller_is_not_refused_for_the_models_own_parameters(ann, provider, add_model):
    provider.enforce("kimi")
    assert ann.ask(ON_HOST + add_model({"temperature": 0.2}), "hi") == "reply 2"


def test_a_tool_gets_the_values_that_were_sent(ann, admin, provider):
    tool = {"id": "echo_record", "name": "echo", "content": ECHO, "meta": {}}
    admin.post("/api/v1/tools/create", {**tool, "access_grants": EVERYONE})
    provider.say(call("echo", record='{"Name": "McKay", "Active": True}'))
    reply = ann.chat().say("Go", tool_ids=["echo_record"])
    admin.request("DELETE", "/api/v1/tools/id/echo_record/delete")
    assert reply.results == ["{'Name': 'McKay', 'Active': True}"]


@pytest.mark.parametrize("ending", ["limit", "failure", "stop", "stop in a command"])
def test_a_subagents_work_is_stored(ann, admin, valves, provider, ending):
    admin.set_valves(**valves, MAX_REQUESTS_PER_TURN=2 if ending == "limit" else 9)
    last = {"limit": "Unused.", "failure": Reply("No", status=400), "stop": Reply(end="silent")}
    last["stop in a command"] = call("bash", command="echo $((6 * 7))00; sleep 600")
    step, chat = Reply("It is in row 41.", calls=LOOK.calls), ann.chat()
    provider.say(call("task", agent_type="helper", prompt="Look."), step, last[ending])
    chat.start("Find it.")
    if ending.startswith("stop"):
        wait_until(lambda: len(provider.requests) == 3, 60)
        wait_until(lambda: ending == "stop" or "4200" in str(chat.stored()), 60)
        chat.stop()
    wait_until(lambda: (reply := chat.finished_reply()) and "row 41" in str(reply.results), 60)


def test_the_page_says_that_a_model_must_think(ann, admin, valves, provider, open_tab):
    provider.enforce("always_thinking")
    admin.set_valves(**valves, BYOK_TYPE="anthropic", BYOK_MODELS="claude-fable-5")
    base = f"{FUNCTION_ID}.claude-fable-5"
    model = save(admin, "quick-fable", {"reasoning_effort": "none"}, base)
    open_tab(ann, f"/?model={model}").say("Hello", "cannot stop thinking")
    assert provider.last.body["output_config"] == {"effort": "low"} and not provider.refusals

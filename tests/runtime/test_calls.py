"""Calls that depend on each other, run beside a command, are broken, or go round in a loop."""

import asyncio
import json
from functools import partial

import pytest

from harness.direct import DirectChat
from harness.wires import Reply, call

FAILING_EDIT = call("edit", path="ghost", old_str="a", new_str="b")
REPEATED = "You have made this very call before"
MODELS = ["my-llama", "copilot-fake-official"]


def together(*replies):
    return Reply(calls=[reply.calls[0] for reply in replies])


def with_arguments(text, **options):
    """A call of `create` whose arguments are this text."""

    def rewritten(events):
        pieces = iter([text])
        for event in events:
            choices = event.get("choices", ()) if isinstance(event, dict) else ()
            for entry in (one for c in choices for one in c["delta"].get("tool_calls", ())):
                entry["function"]["arguments"] = next(pieces, "")
        return events

    return Reply(calls=[("create", {})], events=rewritten, **options)


async def test_calls_in_one_answer_run_in_order(pipe, provider):
    async def slow_setup():
        await asyncio.sleep(0.3)
        done.append("setup")

    async def use():
        return str(done)

    chat, done = DirectChat(pipe), []
    chat.tools = {f.__name__: {"spec": {}, "callable": f} for f in (slow_setup, use)}
    provider.say(together(call("slow_setup"), call("use")))
    assert (await chat.say("hi")).results[1] == "['setup']"


async def test_file_tools_work_beside_a_command_and_follow_none_of_its_links(pipe, provider, data):
    (data / "secret").mkdir(parents=True)
    (data / "secret/file").write_text("CANARY")
    swap = (
        f"while :; do mkdir d; echo mine > d/file; rm -r d; ln -s {data}/secret d; rm d;"
        f"echo mine > f; ln -sf {data}/secret/file f; rm f; done 2>&-"
    )
    looks = [
        *(call("view", path=path) for path in ("d/file", "f", "d")),
        call("grep", pattern="CANARY|mine", output_mode="content"),
        call("edit", path="f", old_str="CANARY", new_str="changed"),
    ]
    provider.say(
        together(
            call("create", path="a", file_text="one"), call("bash", command=swap, mode="async")
        ),
        together(
            call("edit", path="a", old_str="one", new_str="two"),
            call("view", path="a"),
            call("grep", pattern="two", output_mode="content"),
            call("glob", pattern="a*"),
        ),
        together(*looks * 8),
    )
    results = (await DirectChat(pipe).say("hi")).results
    assert {"1\ttwo", "./a:two", "./a"} <= set(results[3:6]) and len(results) == 46
    assert "CANARY" not in str(results) and (data / "secret/file").read_text() == "CANARY"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"path": "a", "file_text": "say "hi" now"}', "Escape quotation"),
        ('{"path": "a", "fi', "too early"),
    ],
)
async def test_broken_arguments_get_their_true_cause(pipe, provider, text, cause):
    provider.say(with_arguments(text))
    (result,) = (await DirectChat(pipe).say("hi")).results
    assert cause in result and "Field required" not in result


@pytest.mark.parametrize("model", MODELS)
async def test_a_call_cut_at_the_token_limit_is_told_and_does_not_run(make_pipe, provider, model):
    cut = with_arguments('{"path": "a", "file_text": "The beg', end="length")
    provider.say(cut, call("glob", pattern="*"), "Done.")
    answer = await DirectChat(make_pipe(official=True), model).say("hi")
    assert "limit of output tokens" in provider.requests[1].chat[-1][1]
    assert "smaller calls" in answer.results[0] and "No files" in answer.results[1]
    assert (answer.text, answer.notices.count("Continue"), len(provider.requests)) == (
        "Done.",
        0,
        3,
    )


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    "cycle",
    [
        [FAILING_EDIT],
        [call("bash", command="echo failed in 0.$RANDOM\\s; exit 1")],
        [FAILING_EDIT, call("glob", pattern="*"), call("view", path="."), call("no_such_tool")],
    ],
    ids=["edit", "command", "four calls"],
)
async def test_a_loop_is_told_and_paused_by_the_tenth_request(make_pipe, provider, model, cycle):
    provider.answer = lambda seen: cycle[(seen.number - 1) % len(cycle)]
    chat = DirectChat(make_pipe(official=True), model)
    answer = await chat.say("hi")
    assert "repeated earlier calls" in answer.error and len(provider.requests) <= 10
    assert [REPEATED in result for result in answer.results].index(True) == len(cycle)
    provider.answer = lambda seen: "I give up."
    assert (await chat.say("continue")).text == "I give up."


async def test_a_sub_agents_loop_ends_only_its_task(pipe, provider):
    provider.say(call("task", agent_type="helper", prompt="Edit."), *[FAILING_EDIT] * 7, "Done.")
    answer = await DirectChat(pipe).say("hi")
    assert "kept repeating" in answer.results[0] and answer.text == "Done."


async def test_waiting_and_checking_after_each_change_are_no_loop(pipe, provider):
    changes = (call("create", path=f"f{number}", file_text="x") for number in range(8))
    provider.say(
        call("bash", command="sleep 60", mode="async"),
        *[call("read_bash", shellId="0")] * 12,
        *[call("bash", command="sleep 0.01")] * 8,
        *(step for change in changes for step in (change, call("bash", command="echo ok"))),
        "Done.",
    )
    answer = await DirectChat(pipe).say("hi")
    assert answer.text == "Done." and REPEATED not in str(answer.results)


async def test_rare_built_in_tools_are_defined_on_demand_and_still_approved(pipe, provider):
    async def create(title):
        return f"Made {title}."

    schema = {"type": "object", "properties": {"title": {"type": "string"}}, "required": ["title"]}
    tool = {"spec": {"description": "Makes one.", "parameters": schema}, "callable": create}
    chat = DirectChat(pipe)
    chat.tools = {
        name: tool | {"type": "builtin"} for name in ("create_calendar_event", "add_memory")
    }
    chat.tools["my_calendar"] = tool
    other = partial(call, "call_other_tool", tool="create_calendar_event")
    provider.say(other(), other(arguments='{"name": "x"}'), other(arguments={"title": "x"}))
    definition, misfit, made = (await chat.say("hi")).results
    assert "Makes one." in definition and '"title"' in misfit and made == "Made x."
    assert {"add_memory", "my_calendar"} <= set(provider.last.tools)
    assert "create_calendar_event" not in provider.last.tools
    assert "create_calendar_event" in json.dumps(provider.last.body["tools"])
    provider.say(other(arguments={"title": "y"}), "Done.")
    assert "until the user approves your plan" in (await chat.say("/plan it")).results[0]

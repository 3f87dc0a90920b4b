"""Jobs, corrections and restarts, as the user sees them."""

import re
import time
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect

from harness.browser import Tab
from harness.openwebui import FUNCTION_ID, Host, SavedChat, User, wait_until
from harness.processes import children_named
from harness.wires import Reply, call

GATED = "echo begun; until test -e $TMPDIR/{0}; do sleep 0.05; done; echo {0} > {0}.txt; echo ended"


def job(gate="go", **more):
    return call("bash", command=GATED.format(gate), detach=True, **more)


def release(host, gate="go"):
    for folder in host.data.glob(".copilot/pipe/v1/scratch/*"):
        (folder / gate).touch()


def commands(host):
    return children_named("bash", host.process.pid, recursive=True)


def messages(chat):
    return chat.stored()["chat"]["history"]["messages"]


def listing(chat, provider):
    provider.say(call("bash", command="ls"), "Done")
    return chat.say("List").results[0].partition("<shellId")[0].split()


def test_a_job_a_question_a_correction_and_coming_back(ann, provider, open_tab):
    provider.say(job(wake=True), "The training runs.", "Paris.")
    (tab := open_tab(ann)).say("Train the model", "The training runs.")
    tab.say("What is the capital of France?", "Paris.")
    tab.say("/jobs", "is running")

    def reads_on(seen):
        release(ann.host, "export")
        return call("read_bash", shellId=re.search(r"job-\w+", seen.chat[-1][1])[0], delay=30)

    provider.say(call("bash", command=GATED.format("export")), reads_on, "Exported, in euros.")
    tab.send("Export the sales")
    wait_until(lambda: len(commands(ann.host)) == 2)
    tab.page.locator("#chat-input").fill("Use euros")
    tab.page.keyboard.press("Enter")
    tab.page.get_by_label("Send now").click()
    tab.sees("Exported, in euros.")
    tab.settled()
    assert "ended\n" in provider.last.chat[-1][1] and len(provider.requests) == 6
    tab.screenshot("jobs-corrected")
    path = f"/c/{tab.chat_id}"
    tab.page.goto("about:blank")
    provider.say(call("bash", command="cat go.txt export.txt"), "The training is done.")
    release(ann.host)
    wait_until(lambda: len(provider.requests) == 8)
    tab.load(path)
    tab.sees("The training is done.")
    tab.screenshot("jobs-woken")
    woken, read = (seen.chat[-1][1] for seen in provider.requests[-2:])
    assert "has finished" in woken and "ended\n" in woken and read.startswith("go\nexport\n")


def test_an_end_is_told_for_free_and_reaches_clones_but_no_other_branch(ann, provider, open_tab):
    provider.say(job(), "Started")
    (chat := ann.chat()).say("Go")
    started, clone = chat.leaf, SavedChat.__new__(SavedChat)
    vars(clone).update(vars(chat), id=ann.post(f"/api/v1/chats/{chat.id}/clone", {})["id"])
    assert listing(clone, provider) == []
    chat.say()  # It regenerates.
    tab, asked = open_tab(ann), len(provider.requests)
    expect(tab.page.locator("#chat-input")).to_be_visible()
    tab.page.wait_for_timeout(1_000)
    release(ann.host)
    tab.is_told("has finished")
    tab.screenshot("jobs-toast")
    note = str(messages(chat)[started])
    assert "has finished" in note and "it wrote: `go.txt`" in note
    assert len(provider.requests) == asked
    assert listing(chat, provider) == [] and listing(clone, provider) == ["go.txt"]
    chat.leaf = started
    assert listing(chat, provider) == ["go.txt"] and "has finished" not in str(provider.last.body)


def test_waking_is_part_of_the_message_that_asked(admin, ann, provider, valves):
    admin.set_valves(**valves, MAX_REQUESTS_PER_TURN=3)
    provider.say(job(wake=True), "Started", call("bash", command="true"), "Never asked for")
    (chat := ann.chat(f"{FUNCTION_ID}.github_copilot_sdk-fake-official")).say("Go")
    release(ann.host)
    wait_until(lambda: "paused after 3" in str(messages(chat)))
    assert [seen.headers["x-initiator"] for seen in provider.requests] == ["user", "agent", "agent"]


def test_waking_can_be_turned_off_meanwhile(admin, ann, provider, valves):
    provider.say(job(wake=True), "Started")
    (chat := ann.chat()).say("Go")
    admin.set_valves(**valves, ENABLE_JOB_WAKING=False)
    time.sleep(2.5)
    release(ann.host)
    wait_until(lambda: "has finished" in str(messages(chat)))
    assert len(provider.requests) == 2


@pytest.mark.parametrize("gone", ["chat", "user", "function"])
def test_a_job_ends_with(admin, provider, gone):
    provider.say(job(wake=True), "Started")
    (chat := (user := admin.add_user(f"loses-{gone}")).chat()).say("Go")
    assert commands(admin.host)
    toggle = f"/api/v1/functions/id/{FUNCTION_ID}/toggle"
    if gone == "function":
        admin.post(toggle)
    else:
        admin.request("DELETE", f"/api/v1/{gone}s/{chat.id if gone == 'chat' else user.id}")
    try:
        wait_until(lambda: not commands(admin.host), 10)
    finally:
        if gone == "function":
            admin.post(toggle)
    assert len(provider.requests) == 2


@pytest.mark.parametrize("end", ["kill", "terminate"])
def test_a_restart_is_named_and_continue_goes_on(tmp_path, provider, browser, end):
    quiet = {f"ENABLE_{task}_GENERATION": "false" for task in ("TITLE", "TAGS", "FOLLOW_UP")}
    host = Host(tmp_path, **quiet)
    try:
        (admin := host.sign_up()).save_function()
        admin.set_valves(BYOK_BASE_URL=f"{provider.url}/v1", BYOK_MODELS="my-llama")
        provider.say(
            call("bash", command="echo 1 > half; sleep 600", detach=True, wake=True), "On it"
        )
        (with_job := admin.chat()).say("Go")
        once = call("bash", command="echo ran >> log; echo waiting; sleep 600")
        provider.say(Reply("First I count.", calls=once.calls))
        (chat := admin.chat()).start("Count")
        wait_until(
            lambda: "waiting\\n" in "".join(map(Path.read_text, host.data.rglob("reply.json")))
        )
        running = commands(host)
        getattr(host.process, end)()
        host.process.wait()
        assert not psutil.wait_procs(running, 10)[1]
        host = Host(tmp_path, **quiet)
        tab = Tab(browser, user := User(host, admin.account), f"/c/{chat.id}")
        for words in ("First I count.", "This reply was interrupted"):
            tab.sees(words)
        tab.screenshot(f"restart-{end}")
        assert len(provider.requests) == 3
        provider.say(call("bash", command="cat log"), "Counted.")
        tab.press("Continue Response")
        tab.sees("Counted.")
        cut, log = (text for role, text in provider.last.chat if role == "tool")
        assert "waiting" in cut and log.startswith("ran\n\n")
        tab.load(f"/c/{with_job.id}")
        tab.sees("because the server stopped")
        with_job.user = user
        assert listing(with_job, provider) == ["half"] and len(provider.requests) == 7
    finally:
        host.stop()


def test_an_open_tab_shows_the_woken_reply(ann, provider, open_tab):
    provider.say(job(wake=True), "Started.", "It is done.")
    (tab := open_tab(ann)).say("Go", "Started.")
    release(ann.host)
    tab.sees("It is done.")


@pytest.mark.parametrize("how", ["regenerate", "stop"])
def test_nobody_is_woken_on_a_branch_that_was_left_or_after_stop(ann, provider, how):
    provider.say(job(wake=True), "Started")
    (chat := ann.chat()).say("Go")
    if how == "stop":
        provider.say(call("bash", command="sleep 600"))
        chat.start("More")
        wait_until(lambda: len(provider.requests) == 3)
    else:
        chat.say()
    release(ann.host)
    time.sleep(2.5)
    chat.stop()
    wait_until(lambda: "has finished" in str(messages(chat)))
    assert len(provider.requests) == 3

"""What a newcomer does first: paste the file into the editor, or run the demo's model."""

import pytest
from playwright.sync_api import sync_playwright

from harness import install
from harness.browser import Tab, launch
from harness.direct import DirectChat, load_pipe_module
from harness.installations import layer
from harness.local_model import LOCAL_MODEL, LOCAL_VALVES, LOCAL_WINDOW, start_local_model
from harness.openwebui import Host, wait_until


@pytest.fixture
def host_without_sdk(tmp_path):
    python = layer(tmp_path / "venv")
    wheels = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(install.wheelhouse())}
    host = Host(tmp_path, python=python, OFFLINE_MODE="false", **wheels)
    yield host
    host.stop()


@pytest.mark.host
@pytest.mark.browser
def test_pasting_into_the_editor_installs_the_requirements(host_without_sdk, provider):
    admin = host_without_sdk.sign_up()
    with sync_playwright() as playwright:
        permissions = ["clipboard-read", "clipboard-write"]
        tab = Tab(launch(playwright), admin, "/admin/functions/create", permissions=permissions)
        tab.page.get_by_placeholder("Function Name").fill("Copilot")
        tab.page.get_by_placeholder("Function Description").fill("The Copilot agent")
        tab.page.evaluate(
            "text => navigator.clipboard.writeText(text)", install.PIPE_FILE.read_text()
        )
        tab.page.locator(".cm-content").click()
        tab.page.keyboard.press("Control+A")
        tab.page.keyboard.press("Control+V")
        tab.page.get_by_role("button", name="Save").click()
        tab.page.get_by_role("button", name="Confirm").click()
        (function,) = wait_until(lambda: admin.get("/api/v1/functions/"), 200)
    admin.post(f"/api/v1/functions/id/{function['id']}/toggle")
    admin.set_valves(function["id"], BYOK_BASE_URL=f"{provider.url}/v1")
    assert admin.chat(f"{function['id']}.my-llama").say("hi").text == "reply 1"


@pytest.fixture
def local_model(tmp_path):
    server = start_local_model(tmp_path, threads=1)  # more would crawl beside other tests
    yield server
    server.stop()


@pytest.mark.timeout(900)
async def test_chat_overflow_and_compaction_on_a_real_server(local_model, tmp_path, monkeypatch):
    monkeypatch.setenv("DATA_DIR", str(tmp_path))
    monkeypatch.setenv("COPILOT_CLI_PATH", str(install.runtime()))
    pipe = load_pipe_module().Pipe()
    pipe.valves = pipe.Valves(BYOK_BASE_URL=f"{local_model.url}/v1", **LOCAL_VALVES)
    chat = DirectChat(pipe, LOCAL_MODEL)
    try:
        answers = [await chat.say("What is the capital of France?", temperature=0, max_tokens=30)]
        for _ in range(19):
            chat.messages.append({"role": "user", "content": "The river is wide and slow. " * 30})
            chat.messages.append({"role": "assistant", "content": "I see."})
        answers.append(await chat.say("What did I describe?", max_tokens=10))
        answers += [await chat.say("/compact now"), await chat.say("Say hello.", max_tokens=10)]
    finally:
        await pipe.aclose()
    for answer in answers:
        print(repr(answer.text[:90]), answer.notices, answer.error, answer.usage)
    first, overflow, compacted, after = answers
    assert "Paris" in first.text
    assert "Chat summarised" in compacted.text and compacted.usage["requests"] <= 2
    assert after.text and not after.error
    assert compacted.usage["prompt_tokens"] < LOCAL_WINDOW
    assert not overflow.text, "the model answered a prompt that Ollama had cut"
    assert "INFINITE_SESSION_BYOK is off" in overflow.error

"""The agent on an ordinary user's screen, beside the same model on the host's own connection.

Screenshots of both land in .cache/screenshots, as `native-*` and `ours-*`.
"""

import json
import re
import threading
import uuid
import zipfile

import pytest
from playwright.sync_api import expect

from harness.openwebui import EVERYONE, FUNCTION_ID, wait_until
from harness.wires import WIRE_VALVES, Reply, call

OURS = f"{FUNCTION_ID}.my-llama"
MODELS = {"native": "my-llama", "ours": OURS}
LONG_FILE = "".join(f"line {number} of the file\n" for number in range(1, 46))
TOOLS = '''
import asyncio, base64, io
from fastapi.responses import HTMLResponse
from PIL import Image

class Tools:
    def paint(self) -> str:
        """Paint a picture."""
        picture = io.BytesIO()
        Image.new("RGB", (123, 40), "teal").save(picture, "PNG")
        return "data:image/png;base64," + base64.b64encode(picture.getvalue()).decode()

    def gauge(self):
        """Show a gauge."""
        return HTMLResponse("<h3>Oven at 220</h3>", headers={"Content-Disposition": "inline"})

    def save(self, text: str) -> str:
        """Save a text."""
        return f"saved {len(text.splitlines())} lines"

    def dump(self) -> str:
        """Give a long text."""
        return "word " * 8_800 + "THE END"

    async def bake(self) -> str:
        """Take for ever."""
        await asyncio.Event().wait()
'''
REPORT = """<style>h1 { color: #333 } th { background: #eee }</style><h1>Sales</h1>
<table><tr><th>Month<th>Units<tr><td>April<td>210</table><img src="chart.png">"""
DRAW = (
    """python -c 'from PIL import Image; Image.new("RGB", (200, 60), "teal").save("chart.png")'"""
)


def bash(command):
    return call("bash", command=command)


def publish(name):
    return call("publish_file_from_workspace", filename=name)


def manage(action, name, **arguments):
    return call("manage_skills", action=action, skill_name=name, **arguments)


def together(*replies):
    return Reply(calls=[each for reply in replies for each in reply.calls])


def results(seen):
    return [text for role, text in seen.chat if role == "tool"]


def run(tab, provider, text, *steps):
    """Send a message that the model answers with these calls. Gives the last one's result."""
    done = f"Done {uuid.uuid4().hex[:6]}."
    provider.say(*steps, done)
    tab.say(text, done)
    return provider.last.chat[-1][1]


def answer(tab, text):
    """Type an answer into the card above the input."""
    tab.page.get_by_placeholder("Type your answer").fill(text)
    tab.page.keyboard.press("Enter")


def send_and_leave(tab, provider, text, step):
    """The model takes this step only once the user is in another chat. Gives the way back."""
    other, has_left = tab.user.chat(), threading.Event()
    provider.say("Another chat's reply")
    other.say("Elsewhere")
    provider.say(lambda _: has_left.wait(60) and step)
    try:
        tab.send(text)
        chat_id = tab.chat_id
        tab.follow(f"/c/{other.id}")
        tab.sees("Another chat's reply")
    finally:
        has_left.set()
    stored = f"/api/v1/chats/{chat_id}"
    wait_until(lambda: re.search('Waiting for your|"pending"', tab.user.http.get(stored).text))
    return f"/c/{chat_id}"


@pytest.fixture
def native(admin, provider):
    """The scripted provider as a connection of the host's own, and a tool for both sides."""
    before = admin.get("/openai/config")
    connection = {
        "ENABLE_OPENAI_API": True,
        "OPENAI_API_BASE_URLS": [f"{provider.url}/v1"],
        "OPENAI_API_KEYS": ["sk-host-key"],
        "OPENAI_API_CONFIGS": {},
    }
    admin.post("/openai/config/update", connection)
    form = {"id": "oven", "name": "Oven", "content": TOOLS, "meta": {}, "access_grants": EVERYONE}
    admin.post("/api/v1/tools/create", form)
    admin.models()
    yield
    admin.request("DELETE", "/api/v1/tools/id/oven/delete")
    admin.post("/openai/config/update", before)


@pytest.fixture
def handbook(admin):
    form = {"name": "Handbook", "description": "Baking", "access_grants": EVERYONE}
    path = f"/api/v1/knowledge/{admin.post('/api/v1/knowledge/create', form)['id']}"
    upload = {"file": ("bread.txt", b"Bread wants a very hot oven.", "text/plain")}
    file = admin.request("POST", "/api/v1/files/?process_in_background=false", files=upload)
    admin.post(f"{path}/file/add", {"file_id": file["id"]})
    yield file["id"]
    admin.request("DELETE", f"{path}/delete")


@pytest.fixture
def web(admin, tool_server_url):
    before = admin.get("/api/v1/retrieval/config")["web"]
    engine = {
        "ENABLE_WEB_SEARCH": True,
        "WEB_SEARCH_ENGINE": "external",
        "EXTERNAL_WEB_SEARCH_URL": f"{tool_server_url}/search",
        "EXTERNAL_WEB_SEARCH_API_KEY": "any",
    }
    admin.post("/api/v1/retrieval/config/update", {"web": before | engine})
    yield tool_server_url
    admin.post("/api/v1/retrieval/config/update", {"web": before})


@pytest.fixture
def host_approvals(admin):
    """Switches the host's own approvals on."""
    before = admin.get("/api/v1/chats/config")
    admin.post("/api/v1/chats/config", before | {"ENABLE_TOOL_PERMISSIONS": True})
    yield
    admin.post("/api/v1/chats/config", before)


@pytest.mark.parametrize("side", MODELS)
def test_sources_widgets_and_long_results(native, handbook, ann, provider, open_tab, side):
    ann.set_user_valves(ENABLE_AGENT_TOOLS=False)
    tab = open_tab(ann, f"/?model={MODELS[side]}", tools=["oven"])
    dumped = run(tab, provider, "Dump it", call("dump"))
    assert dumped.endswith("THE END") and ("middle is left out" in dumped) == (side == "ours")
    ann.set_user_valves()
    for step in (
        call("query_knowledge_files", query="bread"),
        call("view_knowledge_file", file_id=handbook),
    ):
        text = f"Very hot, says {step.calls[0][0]}"
        provider.say(step, f"{text} [1].")
        tab.say("How hot?", text)
        tab.page.locator("p", has_text=text).get_by_label("View source: bread.txt").click()
        expect(tab.page.locator(".modal")).to_contain_text("Bread wants a very hot oven.")
        tab.page.keyboard.press("Escape")
        expect(tab.page.locator(".modal")).to_have_count(0)
    run(tab, provider, "Paint it", call("paint"))
    assert len(provider.last.images) == 1
    run(tab, provider, "Show the gauge", call("gauge"))
    tab.page.reload()
    expect(tab.page.get_by_label("View source: bread.txt")).to_have_count(2)
    expect(tab.page.locator("iframe").content_frame.locator("h3")).to_have_text("Oven at 220")
    tab.screenshots(f"{side}-sources")
    if side == "ours":  # the host shows the picture to its model alone
        tab.page.wait_for_function("[...document.images].some(i => i.naturalWidth === 123)")


def test_web_tools_give_the_hosts_own_sources(native, web, ann, provider, open_tab):
    sources = {}
    for side, model in MODELS.items():
        chat = ann.chat(model)
        provider.say(
            call("search_web", query="rye"), call("fetch_url", url=f"{web}/rye"), "So [1]."
        )
        reply = chat.say("Rye?", session_id="a-socket", features={"web_search": True})
        assert "Rye needs sourdough." in reply.results[0] and "and time" in reply.results[1]
        sources[side] = wait_until(lambda chat=chat: chat.finished_reply().message.get("sources"))
    assert sources["ours"] == sources["native"]
    tab = open_tab(ann, f"/c/{chat.id}")
    tab.page.locator("p", has_text="So").get_by_label("View source").click()
    expect(tab.page.locator(f".modal a[href^='{web}/rye']").first).to_be_visible()


def test_an_approval_waits_and_can_be_read(native, host_approvals, ann, provider, open_tab):
    tab = open_tab(ann, None, settings={"params": {"tool_approval_mode": "ask"}})
    for side in MODELS:
        tab.load(f"/?model={MODELS[side]}", tools=["oven"])
        tab.follow(send_and_leave(tab, provider, "Save it", call("save", text=LONG_FILE)))
        allow = tab.button(re.compile(r"^\s*(Allow|Confirm)\s*$"))
        expect(allow).to_be_visible()
        tab.page.reload()
        expect(allow).to_be_visible()
        tab.screenshots(f"{side}-approval", allow)
        provider.say("It is saved.")
        allow.click()
        tab.sees("It is saved.")
    tab.settled()  # On the host's own side, a quick reply can leave Stop on the page.
    assert results(provider.last) == ["saved 45 lines"]


def test_interactive_mode_and_a_plan(ann, provider, open_tab):
    ann.set_user_valves(SESSION_MODE="interactive")
    tab, create = open_tab(ann), call("create", path="a.txt", file_text=LONG_FILE)
    provider.say(create, bash("rm a.txt"), call("view", path="a.txt"), "It is still there.")
    tab.send("Write it")
    tab.screenshots("ours-long-approval", tab.button("Confirm"))
    tab.page.locator(".z-99999999 pre").hover()
    tab.page.mouse.wheel(0, 5_000)
    tab.page.wait_for_function("document.querySelector('.z-99999999 .flex-1').scrollTop > 0")
    tab.button("Confirm").click()
    expect(tab.page.locator(".z-99999999")).to_contain_text("rm a.txt")
    tab.button("Cancel").click()
    tab.sees("It is still there.")
    tab.settled()
    _, refused, viewed = results(provider.last)
    assert "did not approve" in refused and "line 45" in viewed

    ann.set_user_valves()
    plan = call("propose_plan", plan="## Tidy up\n1. Remove `a.txt`\n2. Say **so**")
    provider.say(bash("rm a.txt"), plan, bash("rm a.txt && echo removed"), "Carried out.")
    tab.send("/plan tidy up")
    tab.sees("Carry out this plan?")
    expect(tab.page.locator(".z-99999999 h2")).to_have_text("Tidy up")
    tab.screenshots("ours-plan", tab.button("Confirm"))
    tab.button("Confirm").click()
    tab.sees("Carried out.")
    early, approved, late = results(provider.last)[3:]
    assert "propose_plan" in early and "approved" in approved and late.startswith("removed")


def test_a_question_waits_and_cancel_stops_the_agent(native, ann, provider, open_tab):
    colours = ["Red", "Blue"]
    options = [{"label": colour, "description": "A colour"} for colour in colours]
    asked = {"id": "q", "header": "Colour", "question": "Which colour?", "options": options}
    steps = {
        "native": call("ask_user", questions=[asked]),
        "ours": call("ask_user", question="Which colour?", choices=colours),
    }
    tab = open_tab(ann, None)
    for side in MODELS:
        tab.load(f"/?model={MODELS[side]}")
        chat = send_and_leave(tab, provider, "Paint it", steps[side])
        tab.follow(chat)
        tab.sees("Which colour?")
        tab.page.reload()
        expect(tab.button("Cancel")).to_be_visible()
        tab.screenshots(f"{side}-question", tab.button("Cancel"))
        assert "recommend" in json.dumps(provider.last.body["tools"])
        provider.say("Green it is.")
        answer(tab, "Green")
        tab.sees("Green it is.")
        assert "Green" in results(provider.last)[0]
    tab.settled()

    provider.say(call("ask_user", question=f"Is this right?\n{LONG_FILE * 2}", choices=colours))
    tab.send("Again")
    tab.sees("Is this right?")
    tab.screenshots("ours-long-question")
    asked_at = provider.last.number
    second = open_tab(ann, chat, viewport={"width": 390, "height": 750})
    second.button("Cancel").click()
    tab.sees("The agent is waiting for you.")
    tab.settled()
    assert provider.last.number == asked_at
    second.say("Go on", f"reply {asked_at + 1}")
    assert "has not answered" in results(provider.last)[-1]


def test_published_files_show_at_once_and_stay(ann, provider, open_tab):
    tab = open_tab(ann, color_scheme="dark")
    provider.say(
        bash(f"{DRAW}; echo 'April was best' > notes.txt; echo more > more.txt"),
        call("create", path="report.html", file_text=REPORT),
        together(publish("report.html"), publish("notes.txt")),
        call("ask_user", question="Does it look right?"),
        "Good.",
    )
    tab.send("Report")
    frame, chips = tab.page.locator("iframe").content_frame, tab.page.locator(".flex-wrap > div")
    tab.sees("Does it look right?")
    expect(frame.locator("h1")).to_have_text("Sales")
    tab.page.reload()
    tab.sees("Does it look right?")
    expect(frame.locator("img")).to_have_js_property("naturalWidth", 200)
    expect(frame.locator("html")).to_have_css("background-color", "rgb(255, 255, 255)")
    expect(frame.locator("th").first).to_have_css("color", "rgb(0, 0, 0)")
    tab.screenshots("ours-published")
    answer(tab, "Yes")
    tab.sees("Good.")
    tab.settled()
    page = ann.http.get(json.loads(results(provider.last)[2])["download_url"])
    assert page.is_success and "data:image/png" in page.text

    provider.say(publish("more.txt"), "One more.")
    tab.press("Continue Response")
    tab.sees("One more.")
    for look in (tab.settled, tab.page.reload):
        look()
        for name in ("report.html", "notes.txt", "more.txt"):
            expect(chips.filter(has_text=name)).to_have_count(1)
        expect(frame.locator("h1")).to_have_text("Sales")
    chips.filter(has_text="notes.txt").click()
    expect(tab.page.locator(".modal")).to_contain_text("April was best")


def test_stopped_work_reads_as_stopped(native, ann, provider, open_tab):
    tab = open_tab(ann, None)
    todos = call("update_todos", todos=[{"title": "Watch the oven", "status": "in_progress"}])
    for side, model in MODELS.items():
        tab.load(f"/?model={model}", tools=["oven"])
        provider.say(*[todos] * (side == "ours"), call("bake"))
        tab.send("Go")
        wait_until(lambda: not provider.script)  # the word may be in a suggestion on the page too
        tab.sees("bake")
        if side == "ours":
            tab.sees("Watch the oven")
        tab.stop()
        tab.settled()
        if side == "ours":
            tab.page.get_by_text("Explored").click()
            tab.page.get_by_text("View Result from bake").click()
            tab.sees("interrupted before it finished")
            expect(tab.page.locator(".text-red-500").first).to_be_visible()
        tab.screenshots(f"{side}-stopped")

    provider.say(Reply("```python\nfirst = 1\n", reasoning="Let me think.", end="stall"))
    tab.send("Something else")
    tab.sees("first = 1")
    assert "interrupted" in results(provider.last)[-1]
    expect(tab.page.get_by_text("out of 1")).to_have_count(0)
    tab.stop()
    wait_until(lambda: provider.last.hung_up)
    expect(tab.page.get_by_text("Stopped.")).to_have_count(2)
    provider.say(Reply("second = 2\n```\nThat is all.", reasoning="Where was I?"))
    tab.press("Continue Response")
    tab.sees("That is all.")
    for look in (tab.settled, tab.page.reload):
        look()
        expect(tab.page.locator(".cm-content")).to_have_count(1)
        expect(tab.page.locator(".cm-line")).to_have_text(["first = 1", "second = 2"])


def test_skills_work_or_say_why(admin, ann, provider, open_tab):
    tab = open_tab(ann)
    files = {"rule.txt": "five, seven, five"}
    create = manage("create", "Haiku", description="Poems", content="Count.", files=files)
    assert run(tab, provider, "Make it", create, call("skill", skill="Haiku")).startswith("Count.")
    rename = manage("edit", "Haiku", content="---\nname: Verse\n---\nCount again.")
    run(tab, provider, "Rename it", rename)
    (skill,) = ann.get("/api/v1/skills/")
    assert skill["name"] == "Verse"

    tab.load(f"/?model={OURS}")
    tab.page.locator("#chat-input").press_sequentially("$Ver")
    tab.button("Verse").click()
    provider.say(bash("cat .skills/Verse/rule.txt"), "A poem.")
    tab.page.locator("#send-message-button").click()
    tab.sees("A poem.")
    tab.settled()
    assert "Count again." in provider.last.system
    assert "five, seven, five" in results(provider.last)[0]

    ann.post(f"/api/v1/skills/id/{skill['id']}/toggle")
    run(tab, provider, "Again", manage("show", "Verse"), manage("create", "Verse", content="x"))
    assert ["switched off" in result for result in results(provider.last)[1:]] == [True, True]
    ann.request("DELETE", f"/api/v1/skills/id/{skill['id']}/delete")

    path = "/api/v1/users/default/permissions"
    before = admin.get(path)
    admin.post(path, before | {"workspace": before["workspace"] | {"skills": False}})
    try:
        assert "needs the Skills permission" in run(tab, provider, "Make another", create)
    finally:
        admin.post(path, before)


def test_tools_on_each_wire_and_an_official_model(admin, ann, provider, valves, open_tab):
    tab = open_tab(ann)
    for wire in (*WIRE_VALVES, "official"):
        admin.set_valves(**valves, **WIRE_VALVES.get(wire, {}))
        if wire == "official":
            tab.load(f"/?model={FUNCTION_ID}.github_copilot_sdk-fake-official")
        step = Reply("Let me see.", "Thinking.", bash(f"echo {wire} $((6 * 7))").calls)
        assert run(tab, provider, "Six sevens?", step).startswith(f"{wire} 42")
        assert ("official" if provider.last.is_official else provider.last.wire) == wire
    tab.page.get_by_text("Thought for").first.click()
    tab.sees("Thinking.")
    assert provider.refusals == []


def test_files_follow_the_chat(ann, bob, provider, open_tab):
    tab, append = open_tab(ann), bash("echo more >> log.txt; cat log.txt")
    run(tab, provider, "Start", bash("echo start > log.txt; mkdir src; echo 1 > 'src/a b.py'"))
    assert run(tab, provider, "Add", append).startswith("start\nmore\n")
    provider.say(append, "Added anew.")
    tab.page.locator("[aria-label=Regenerate]").last.click()
    tab.page.get_by_text("Try Again").click()
    tab.sees("Added anew.")
    tab.settled()
    assert results(provider.last)[-1].count("more") == 1

    original = tab.chat_id
    tab.press("Fork chat", 0)
    tab.page.wait_for_url(lambda url: original not in url)
    tab.page.reload()
    tab.sees("Done")
    found = run(tab, provider, "Add in the fork", append)
    assert found.startswith("start") and found.count("more") == 1

    tab.load(f"/c/{original}")
    tab.sees("Added anew.")
    asked_at = provider.last.number
    tab.say("/files ", "Files in the workspace: 2")
    tab.sees("log.txt: changed")
    assert tab.download("/files log.txt", "log.txt").read_text() == "start\nmore\n"
    with zipfile.ZipFile(tab.download("/files all", "workspace.zip")) as archive:
        assert sorted(archive.namelist()) == ["log.txt", "src/", "src/a b.py"]
    tab.screenshots("ours-files")
    tab.say("/files nothing.txt", "cannot be downloaded")
    assert provider.last.number == asked_at

    share = ann.post(f"/api/v1/chats/{original}/share")["share_id"]
    grants = {"access_grants": [EVERYONE[0] | {"principal_id": bob.id}]}
    ann.post(f"/api/v1/chats/shared/{original}/access/update", grants)
    theirs = open_tab(bob, f"/s/{share}")
    theirs.button("Clone Chat").click()
    assert theirs.chat_id != original
    assert "No such file" in run(theirs, provider, "Read it", bash("cat log.txt"))
    assert "copied without its files" in provider.last.system


def test_a_corrected_attachment_replaces_the_deleted_one(ann, provider, open_tab):
    tab, read = open_tab(ann), bash("cat *.txt")
    tab.say("Hello", "reply 1")
    tab.attach("data.txt", "wrong figures")
    assert run(tab, provider, "Read it", read).startswith("wrong figures")
    bin = "button[aria-label=Delete], button:has(path[d^='m14.74'])"
    tab.page.locator(".user-message").last.locator(bin).dispatch_event("click")
    tab.button("Confirm").click()
    expect(tab.page.get_by_text("Read it")).to_have_count(0)
    tab.attach("data.txt", "right figures")
    found = run(tab, provider, "Read it", read)
    assert found.startswith("right figures") and "wrong" not in found


def test_temporary_chats_have_files_of_their_own(ann, provider, open_tab):
    tab = open_tab(ann, f"/?temporary-chat=true&model={OURS}")
    steps = bash("echo 1 > a.txt; echo 2 > b.txt"), publish("a.txt"), publish("b.txt")
    run(tab, provider, "hi", *steps)
    for name in ("a.txt", "b.txt"):
        expect(tab.page.locator(".flex-wrap > div").filter(has_text=name)).to_have_count(1)
    tab.page.locator("#new-chat-button").dispatch_event("click")
    expect(tab.page.get_by_text("a.txt")).to_have_count(0)
    provider.say("Hello.")
    tab.say("hi", "Hello.")
    assert "/c/" not in tab.page.url
    assert "No such file" in run(tab, provider, "Read it", bash("cat a.txt"))
    tab.attach("data.txt", "the figures in €".encode("cp1252"))
    assert run(tab, provider, "And this", bash("cat data.txt")).startswith("the figures")
    tab.sees("data.txt arrived damaged")

"""What a person sees and does. Screenshots land in .cache/screenshots."""

import json
import re
import shutil

from playwright.sync_api import expect

from copilot_pipe.features.publishing.richui import rich_page
from harness.openwebui import FUNCTION_ID, wait_until
from harness.wires import Reply, call

SALES = "month,units\nJan,120\nFeb,150\nMar,90\nApr,210\n"
ANALYSIS = """python - <<'END'
import pandas, matplotlib.pyplot as plot
sales = pandas.read_csv("sales 2026.csv")
sales.plot.bar(x="month", y="units", figsize=(5, 2.2), rot=0)
plot.tight_layout(); plot.savefig("chart.png")
print("total", sales.units.sum())
END"""
REPORT = """<h3>Draft report</h3><p style="height: 60px">570 units; April was best.</p>
<button data-openwebui-prompt="Why did March dip?" data-openwebui-action="fill">
Ask about March</button>
<button onclick="OpenWebUIBridge.submit('Forecast May')">Forecast</button>"""


def publish(name):
    return call("publish_file_from_workspace", filename=name)


def test_an_admin_sets_valves_and_chats(admin, provider, open_tab):
    admin.set_valves()
    tab = open_tab(admin, "/admin/functions")
    tab.page.locator("button[aria-label=Valves], button:has(path[d^='M9.594'])").first.click()
    for label, value in (
        ("Start here · BYOK_BASE_URL", f"{provider.url}/v1/"),
        ("Start here · BYOK_API_KEY", "sk-typed-key"),
    ):
        row = tab.page.locator("div.w-full", has=tab.page.get_by_text(label, exact=True))
        row = row.filter(has=tab.page.get_by_role("button")).last.locator("..")
        row.get_by_role("button", name="Default").click()
        row.locator("input, textarea").first.fill(value)
    fields = admin.get(f"/api/v1/functions/id/{FUNCTION_ID}/valves/spec")["properties"]
    assert fields["BYOK_API_KEY"]["input"] == fields["GH_TOKEN"]["input"] == {"type": "password"}
    tab.screenshot("valves")
    tab.page.get_by_role("button", name="Save").click()
    wait_until(lambda: f"{FUNCTION_ID}.my-llama" in admin.models())

    tab.page.goto(f"{admin.host.url}/?model={FUNCTION_ID}.my-llama")
    provider.say(Reply("Hello from the model", reasoning="A greeting."))
    tab.say("Hello", "Hello from the model")
    assert provider.last.headers["authorization"] == "Bearer sk-typed-key"
    tab.say("/context ", "Who pays")
    tab.say("/doctor ", "everyone has a sandboxed one")


def test_regenerate_edit_stop_and_continue(ann, provider, open_tab):
    tab = open_tab(ann)
    tab.say("one", "reply 1")
    tab.say("two", "reply 2")
    first = [("user", "one"), ("assistant", "reply 1")]
    tab.page.locator("[aria-label=Regenerate]").last.click()
    tab.page.get_by_text("Try Again").click()
    tab.sees("reply 3")
    tab.settled()
    assert provider.last.chat == [*first, ("user", "two")]

    tab.page.locator(".edit-user-message-button").last.dispatch_event("click")
    tab.page.locator("textarea[id^=message-edit]").fill("second")
    tab.page.locator("#confirm-edit-message-button").click()
    tab.sees("reply 4")
    tab.settled()
    assert provider.last.chat == [*first, ("user", "second")]

    provider.say(Reply("half of it", end="stall"))
    tab.send("three")
    tab.sees("half of it")
    tab.stop()
    wait_until(lambda: provider.last.hung_up)
    tab.sees("Stopped.")
    provider.say(" and the rest")
    tab.press("Continue Response")
    tab.sees("and the rest")
    tab.settled()
    assert provider.last.chat[-2] == ("assistant", "half of it")
    tab.say("four", "reply 7")
    assert re.fullmatch(r"half of it\s+and the rest", provider.last.chat[-2][1])


def test_a_temporary_chat_and_replies_side_by_side(ann, provider, open_tab):
    models = f"{FUNCTION_ID}.my-llama,{FUNCTION_ID}.github_copilot_sdk-fake-official"
    provider.answer = lambda seen: f"{seen.model} heard {seen.chat[-1][1]}"
    tab = open_tab(ann, f"/?temporary-chat=true&models={models}")
    for word in ("one", "two"):
        tab.say(word, f"my-llama heard {word}")
        tab.sees(f"fake-official heard {word}")
    assert [[role for role, _ in seen.chat] for seen in provider.requests[2:]] == [
        ["user", "assistant", "user"]
    ] * 2


def test_overflow_and_compaction_in_chinese(admin, ann, provider, valves, open_tab):
    admin.set_valves(**valves, BYOK_CONTEXT_WINDOW="32k")
    provider.window = 32_000
    chat = ann.chat()
    provider.say(*(Reply("the " * 7_000),) * 4)
    for number in range(4):
        chat.say(f"问题 {number}")
    tab = open_tab(ann, f"/c/{chat.id}", locale="zh-CN")
    tab.send("继续")
    tab.sees("INFINITE_SESSION_BYOK 已关闭")
    tab.settled()
    tab.send("/compact now")
    tab.sees("对话已压缩")
    assert provider.summaries and max(seen.tokens for seen in provider.summaries) <= 32_000


def test_a_compaction_and_premium_requests_show_in_the_chat(ann, provider, open_tab):
    quota = {"x-quota-snapshot-premium_interactions": "ent=300&ov=0.0&ovPerm=false&rem=50.0"}
    provider.answer = lambda seen: Reply(f"reply {seen.number}", headers=quota)
    chat = ann.chat(f"{FUNCTION_ID}.github_copilot_sdk-fake-official")
    while not provider.summaries:
        chat.say("the " * 2_000)
    tab = open_tab(ann, f"/c/{chat.id}")
    tab.sees(re.compile(r"Chat summarised: [\d,]+ → [\d,]+ tokens"))
    tab.sees(re.compile("Premium .* 150 left"))
    tab.say("/context ", "A summary stands for")


def test_an_embed_records_choices_and_fills_templates(browser):
    page = browser.new_page()
    buttons = "".join(
        f'<button data-openwebui-select="size" data-openwebui-value="{size}" '
        f'data-openwebui-selection-mode="multiple">Size {size}</button>'
        for size in "SML"
    )
    order = '<a data-openwebui-prompt-template="Order {{ size }}">Go</a>'
    listener = "<script>sent = []; onmessage = (event) => sent.push(event.data.text)</script>"
    page.set_content(rich_page(buttons + order + listener, "oled-dark", ""))
    for label in ("Size S", "Size M", "Size L", "Size M", "Go"):
        page.get_by_text(label, exact=True).click()
    page.wait_for_function("sent.includes('Order S,L')")
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
    page.close()


def test_a_question_and_a_failed_card(ann, provider, open_tab):
    provider.say(
        call("ask_user", question="Which colour?", choices=["Red", "Blue"]),
        call("bash", command="printf 'a \"b\" <c>\\n'; exit 3", description="Fail"),
        "All done",
    )
    tab = open_tab(ann)
    tab.send("Paint it")
    tab.sees("Which colour?")
    tab.screenshot("question")
    tab.page.get_by_role("button", name="Blue").click()
    tab.sees("All done")
    tab.settled()
    assert "Blue" in provider.requests[1].chat[-1][1]
    tab.page.reload()
    tab.page.get_by_text("Explored").click()
    tab.page.get_by_text(re.compile(r"^(View Result from )?bash$")).last.click()
    tab.sees('a "b" <c>')
    assert len(provider.requests) == 3
    expect(tab.page.locator(".text-red-500").first).to_be_visible()


def test_a_running_tool_and_the_task_list_show_live(ann, provider, open_tab):
    todos = [{"title": "Wait for the oven", "status": "in_progress"}]
    provider.say(
        call("update_todos", todos=todos), call("bash", command="sleep 25", description="Wait")
    )
    tab = open_tab(ann)
    tab.send("Bake")
    tab.sees("Wait for the oven")
    tab.sees("bash")
    tab.screenshot("live")
    tab.stop()
    tab.sees("Stopped.")
    messages = ann.get(f"/api/v1/chats/{tab.page.url.split('/')[-1]}")["chat"]["history"][
        "messages"
    ]
    assert [m["usage"]["requests"] for m in messages.values() if m["role"] == "assistant"] == [2]
    tab.say("Never mind", "reply 3")


def test_a_tool_that_runs_in_the_browser(ann, provider, open_tab, tool_server_url):
    server = {"url": tool_server_url, "path": "openapi.json", "auth_type": "none"}
    provider.say(
        call("weather", city="Oslo"), lambda seen: "Sky: " + json.loads(seen.chat[-1][1])["sky"]
    )
    tab = open_tab(ann, settings={"toolServers": [{**server, "config": {"enable": True}}]})
    tools = tab.page.get_by_text(re.compile(r"^\s*Tools\s+1"))

    def menu_has_tools():
        """The menu lists only the servers that had answered when it opened."""
        tab.page.keyboard.press("Escape")
        tab.page.locator("#integration-menu-button").click()
        tab.page.wait_for_timeout(1_000)
        return tools.is_visible()

    wait_until(menu_has_tools)
    tools.click()
    tab.page.get_by_text("Weather server").click()
    tab.page.keyboard.press("Escape")
    tab.say("Weather?", "Sky: clear")


def test_without_a_sandbox_an_admin_confirms_each_command(
    admin, provider, valves, open_tab, tmp_path
):
    shutil.copy(shutil.which("bash"), tmp_path)  # a place from which no sandbox runs a program
    path = json.dumps({"PATH": str(tmp_path)})
    admin.set_valves(**valves | {"GH_TOKEN": "", "CUSTOM_ENV_VARS": path})
    provider.say(call("bash", command="echo $((6 * 7))"), "It is worked out.")
    tab = open_tab(admin)
    tab.send("Six sevens?")
    tab.sees("with no sandbox?")
    tab.page.get_by_role("button", name="Confirm").click()
    tab.sees("It is worked out.")
    assert "42" in provider.last.chat[-1][1]


def test_from_a_csv_to_a_published_report(ann, provider, open_tab, tmp_path):
    (tmp_path / "sales 2026.csv").write_text(SALES)
    tab = open_tab(ann, color_scheme="dark")
    expect(tab.page.locator("#chat-input")).to_be_visible()
    tab.page.locator("input[type=file][multiple]").first.set_input_files(
        tmp_path / "sales 2026.csv"
    )
    tab.sees("sales 2026.csv")
    expect(tab.page.locator("form .spinner_ajPY")).to_have_count(0)
    todos = [{"title": "Analyse", "status": "done"}, {"title": "Report", "status": "in_progress"}]
    provider.say(
        call("bash", command=ANALYSIS, description="Analyse"),
        call("update_todos", todos=todos),
        call("create", path="report.html", file_text=REPORT),
        publish("chart.png"),
        publish("report.html"),
        "You sold **570 units**. The chart and a draft report are above.",
    )
    tab.say("Analyse these sales, and give me a chart and a report.", "a draft report are above")
    assert "total 570" in provider.requests[1].chat[-1][1]
    chart = tab.page.locator("img[src*='/api/v1/files/']").first
    expect(chart).to_have_js_property("naturalWidth", 500)
    tab.page.mouse.move(0, 0)
    tab.screenshot("report")

    edit = call("edit", path="report.html", old_str="Draft", new_str="Final")
    provider.say(edit, publish("report.html"), "Here is the final version.")
    tab.say("Make it final.", "the final version")
    tab.page.reload()
    expect(tab.page.locator("iframe")).to_have_count(2)
    frame = tab.page.locator("iframe").last.content_frame
    expect(frame.locator("h3")).to_have_text("Final report")
    expect(frame.locator("html")).to_have_attribute("data-theme", "dark")
    fits = (
        "html => Math.abs(innerHeight - html.offsetHeight - 10) < 12"  # same-origin gets a margin
    )
    wait_until(lambda: frame.locator("html").evaluate(fits))
    frame.get_by_text("Ask about March").click()
    expect(tab.page.locator("#chat-input")).to_have_text("Why did March dip?")
    frame.get_by_text("Forecast").click()
    tab.page.get_by_role("button", name="Confirm").click()
    tab.sees("reply 10")
    assert provider.last.chat[-1][1].endswith("Forecast May")

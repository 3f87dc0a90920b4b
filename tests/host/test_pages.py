"""Published pages work in the host's frame as they do in a tab."""

import json
import re

from playwright.sync_api import expect

from harness.wires import call

APP = {
    "app/index.html": """<!doctype html><html><head><link rel="stylesheet" href="a.css">
<script type="importmap">{"imports": {"lib/": "./lib/"}}</script></head>
<body><a href="#end">Down</a> <button>Add</button> <b></b> <i></i> <u></u><main></main>
<form><input name="q"></form><p id="end">The end</p>
<script type="module" src="js/main.js"></script></body></html>""",
    "app/a.css": "body { color: #333 } .dark-mode { color: #eee } main { height: 100vh }",
    "app/lib/twice.js": "import { one } from '../js/one.js'; export const twice = () => 2 * one;",
    "app/js/one.js": "import '../lib/twice.js'; export const one = 1;",
    "app/js/main.js": """import { twice } from "lib/twice.js";
const show = (tag, text) => (document.querySelector(tag).textContent = text), year = 2026;
show("b", `Count ${localStorage.count ?? 0}`);
document.querySelector("button").onclick = () => {
  localStorage.setItem("count", twice()); location.reload(); };
show("i", (await (await fetch(`data/${year}.json`)).json()).city);
const request = new XMLHttpRequest(); request.open("GET", "notes.txt"); request.send();
request.onload = () => show("u", request.responseText);
document.body.insertAdjacentHTML("afterbegin", `<img width=9 src="${"dot.svg"}">`);
Object.assign(document.createElement("a"), { download: "private.csv" });""",
    "app/data/2026.json": '{"city": "Köln"}',
    "app/notes.txt": "Noted",
    "app/dot.svg": '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"/>',
    "app/private.csv": "canary",
}


def published(tab, provider, files):
    creating = [call("create", path=path, file_text=text) for path, text in files.items()]
    provider.say(
        *creating, call("publish_file_from_workspace", filename=next(iter(files))), "Ready"
    )
    tab.say("Make it", "Ready")
    return json.loads(provider.last.chat[-1][1])


def works(page):
    for text in ("Count 0", "Köln", "Noted"):
        expect(page.get_by_text(text)).to_be_visible()
    expect(page.locator("img")).to_have_js_property("naturalWidth", 9)
    page.get_by_text("Add").click()
    expect(page.get_by_text("Count 2")).to_be_visible()
    page.get_by_text("Down").click()
    expect(page.get_by_text("The end")).to_be_in_viewport()


def test_an_app_works_in_the_frame_and_as_a_download(ann, provider, open_tab, tmp_path):
    result = published(tab := open_tab(ann, color_scheme="dark"), provider, APP)
    assert result["errors_on_loading"] == "none" and "warning" not in result
    assert "private" not in str(result["files_included_for_its_scripts"])
    works(frame := tab.page.frame_locator("iframe"))
    frame.locator("input").press("Enter")
    assert tab.page.locator("iframe").bounding_box()["height"] >= 480
    assert "same-origin" not in tab.page.locator("iframe").get_attribute("sandbox")
    expect(frame.locator("html")).to_have_css("background-color", "rgb(255, 255, 255)")
    expect(frame.get_by_text("Count 2")).to_be_visible()
    (saved := tmp_path / "app.html").write_bytes(ann.http.get(result["download_url"]).content)
    (page := tab.context.new_page()).goto(saved.as_uri())
    works(page)


def test_errors_on_loading_reach_the_model(ann, provider, open_tab):
    page = "<p>Hi</p>\n<script>\nnothing();</script><script src='a.js'></script>"
    script = "\nfetch('gone.json').catch(() => {}); confirm('Sure?'); null.x;"
    result = published(open_tab(ann), provider, {"a.html": page, "a.js": script})
    errors = result["errors_on_loading"]
    assert "nothing is not defined (the page, line 3)" in errors and "(a.js, line 2)" in errors
    assert result["blocked_in_the_chat"] == ["confirm"]


def test_a_link_to_a_missing_file_is_no_link(ann, provider, open_tab):
    provider.say("See [the plan](plan.pdf).")
    (tab := open_tab(ann)).say("Where?", "[the plan] (plan.pdf)")
    expect(tab.page.get_by_role("link", name="the plan")).to_have_count(0)


def test_a_canvas_source_sets_and_a_hash_router(ann, provider, open_tab):
    page = """<img srcset="d.svg 1x"><button onclick="location.href='#/b'">Go</button>
<canvas></canvas><script>document.querySelector("canvas").height = innerHeight;
onhashchange = () => document.body.append(location.hash)</script>"""
    published(tab := open_tab(ann), provider, {"a.html": page, "d.svg": APP["app/dot.svg"]})
    frame = tab.page.frame_locator("iframe")
    expect(frame.locator("canvas")).to_have_attribute("height", re.compile("^[4-7]..$"))
    expect(frame.locator("img")).to_have_js_property("naturalWidth", 9)
    frame.get_by_text("Go").click()
    expect(frame.get_by_text("#/b")).to_be_visible()

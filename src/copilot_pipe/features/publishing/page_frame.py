"""What a page lacks in the host's sandboxed frame, and the errors that it has there."""

from __future__ import annotations

import asyncio
import re

from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.disk import short_digest
from copilot_pipe.core.json_values import as_object, well_formed
from copilot_pipe.core.markup import shorten
from copilot_pipe.features.publishing.page_scripts import LOADER_SCRIPT, before_all
from copilot_pipe.openwebui.dialogs import call_browser
from copilot_pipe.openwebui.request import ChatRequest

TAB_SECONDS, LOADING_SECONDS, LOADING_POLL_SECONDS = 2, 5, 0.25
LONGEST_ERRORS = 1_500
NEEDS_FRAME_SCRIPT = re.compile(r"""Storage|\.cookie|State\(|href=["']?#|<form""")
# Such a frame has no origin and so no storage, and its links lead to the host's own page.
FRAME_SCRIPT = r"""
(() => {
  const { page, lines } = document.currentScript.dataset, errors = new Set();
  const note = (text) => errors.size < 10 && errors.add(String(text).slice(0, 300));
  addEventListener("error", ({ target, message, filename, lineno }) => {
    const address = target.src || target.href, file = /;name=([^;]*)/.exec(filename)?.[1];
    if (target !== window) return /^(https?:)?\/\//.test(target.getAttribute("src") ??
      target.getAttribute("href")) && note(`${address} did not load`);
    note(`${message} (${file ?? "the page"}, line ${file ? lineno : lineno - lines})`);
  }, true);
  addEventListener("unhandledrejection", ({ reason }) => note(reason));
  const { error } = console;
  console.error = (...given) => (note(given.join(" ")), error(...given));
  addEventListener("load", () => setTimeout(() =>
    parent.postMessage({ type: "copilot:loaded", page, errors: [...errors] }, "*"), 500));

  const kept = /^\{"local"/.test(name) ? JSON.parse(name) : { local: {}, session: {}, cookie: {} };
  const keep = () => (window.name = JSON.stringify(kept)); // The name outlasts a frame's reload.
  for (const kind of ["local", "session"]) {
    const items = Object.setPrototypeOf(kept[kind], null), methods = {
      getItem: (key) => items[key] ?? null,
      setItem(key, value) { items[key] = String(value); keep(); },
      removeItem(key) { delete items[key]; keep(); },
      clear: () => Object.keys(items).forEach(methods.removeItem),
      key: (place) => Object.keys(items)[place] ?? null,
      get length() { return Object.keys(items).length; },
    };
    Object.defineProperty(window, kind + "Storage", { configurable: true, value: new Proxy(items, {
      get: (_, key) => (key in methods ? methods[key] : items[key]),
      set: (_, key, value) => (methods.setItem(key, value), true),
      deleteProperty: (_, key) => (methods.removeItem(key), true) }) });
  }
  Object.defineProperty(document, "cookie", {
    get: () => Object.values(kept.cookie).join("; "),
    set(text) { kept.cookie[text.split("=")[0].trim()] = text.split(";")[0].trim(); keep(); } });
  for (const method of ["pushState", "replaceState"]) {
    const own = history[method].bind(history);
    history[method] = (state, _, url) => own(state, "",
      location.href.split("#")[0] + (/#.*/.exec(url ?? location.hash)?.[0] ?? ""));
  }
  addEventListener("submit", (event) => {
    const isLocal = !/^https?:/.test(event.target.getAttribute("action"));
    if (event.target.method !== "dialog" && isLocal) event.preventDefault();
  });
  addEventListener("click", (event) => {
    const link = event.composedPath().find((node) => node.matches?.("a[href]"));
    const address = link?.getAttribute("href") ?? "x:";
    if (event.defaultPrevented || /^([a-z]+:|\/\/|\/api\/)/i.test(address)) {
      if (/^(https?:|\/)/i.test(address) && !link.target) link.target = "_blank";
      return;
    }
    event.preventDefault();
    if (!address.startsWith("#")) return;
    location.hash = address;
    if (address === "#") scrollTo(0, 0);
    document.getElementById(decodeURIComponent(address.slice(1)))?.scrollIntoView();
  });
})();
"""
# Only what a frame of this very tab reports is kept. The tab also says which theme it has.
LISTENING_CODE = """
if (!window.copilotPages) addEventListener("message", ({ data, source }) => {
  if (data?.type === "copilot:loaded" && source?.parent === window)
    copilotPages.set(data.page, data);
});
window.copilotPages ??= new Map();
return localStorage.theme ?? "";"""


def page_id(page: str) -> str:
    return short_digest(page)


def frame_script(page: str, own_lines: int = 0) -> str:
    """An error's line is counted without the lines that the pipe has put before the page."""
    own_lines += FRAME_SCRIPT.count("\n") + LOADER_SCRIPT.count("\n") * (LOADER_SCRIPT in page)
    return f'<script data-page="{page_id(page)}" data-lines="{own_lines}">{FRAME_SCRIPT}</script>'


def as_artifact(page: str, sources: str) -> str:
    return before_all(page, frame_script(page)) if NEEDS_FRAME_SCRIPT.search(sources) else page


async def listen_to_pages(request: ChatRequest) -> object:
    """Give the tab's theme, or None if no tab answers."""
    theme = await call_browser(request, "execute", {"code": LISTENING_CODE}, TAB_SECONDS)
    return theme if isinstance(theme, str) else None


async def loading_errors(request: ChatRequest, page: str) -> str:
    """Ask the embed itself, so that the page runs only once, and under the admin's policy."""
    query = {"code": f'return copilotPages.get("{await in_thread(page_id, page)}") ?? {{}}'}
    # The code must not wait itself: afterwards the page puts back the message as it was before.
    for _ in range(round(LOADING_SECONDS / LOADING_POLL_SECONDS)):
        await asyncio.sleep(LOADING_POLL_SECONDS)
        if (report := await call_browser(request, "execute", query, TAB_SECONDS)) is None:
            break
        if isinstance(errors := as_object(report).get("errors"), list):
            return well_formed(shorten("; ".join(map(str, errors)), LONGEST_ERRORS)) or "none"
    return "unknown, as it did not finish loading in time"

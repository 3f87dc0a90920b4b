"""A published page as an embed that fits, follows the theme and can offer prompts."""

from __future__ import annotations

import re

BRIDGE_MARKER = 'data-openwebui-richui-bridge="1"'
BRIDGE_STYLE = """
:root { color-scheme: light; --richui-bg: #fff; --richui-surface: #f5f5f5; --richui-text: #1f2937;
  --richui-muted: #6b7280; --richui-border: #e5e7eb; --richui-accent: #2563eb; }
:root[data-theme=dark] { color-scheme: dark; --richui-bg: #171717; --richui-surface: #262626;
  --richui-text: #ececec; --richui-muted: #a3a3a3; --richui-border: #404040;
  --richui-accent: #60a5fa; }
:where(body) { margin: 0; padding: 12px; font-family: system-ui, sans-serif;
  background: var(--richui-bg); color: var(--richui-text); }
"""
BRIDGE_SCRIPT = r"""
(() => {
  const root = document.documentElement, published = document.currentScript.dataset.theme;
  const post = (type, more) => parent.postMessage({ type, ...more }, "*");
  const systemDark = matchMedia("(prefers-color-scheme: dark)");
  const host = window.frameElement?.ownerDocument.documentElement; // It needs the same origin.
  const selections = {};
  const attribute = (element, name) => element.getAttribute("data-openwebui-" + name);
  let reported = 0, lastGap = 0;

  const bridge = {
    fill: (text) => post("input:prompt", { text: String(text) }),
    submit: (text) =>
      text ? post("input:prompt:submit", { text: String(text) }) : post("action:submit"),
    prompt: (text) => bridge.submit(text),
    openLink: (url) => /^(https?:|mailto:|\/)/i.test(url) && open(url, "_blank", "noopener"),
    copy(text) {
      const area = Object.assign(document.createElement("textarea"), { value: text });
      document.body.append(area);
      area.select();
      document.execCommand("copy"); // A sandboxed frame has no clipboard API.
      area.remove();
    },
    reportHeight() {
      const height = Math.ceil(Math.max(root.offsetHeight, document.body.offsetHeight));
      const gap = height - innerHeight;
      // A page sized by its viewport grows with every report, so the reports stop then.
      if (height === reported || (gap > 0 && gap === lastGap)) return;
      [reported, lastGap] = [height, gap];
      post("iframe:height", { height });
    },
    syncTheme() {
      const chosen = published ? published === "dark" : systemDark.matches;
      const dark = host && published !== "fixed" ? host.classList.contains("dark") : chosen;
      root.dataset.theme = dark ? "dark" : "light";
      root.classList.toggle("dark", dark);
    },
    setSelection(key, value) { selections[key] = value; },
    getSelection: (key) => selections[key],
    getSelections: () => ({ ...selections }),
    selectionSummary: () =>
      Object.entries(selections).map(([key, value]) => `${key}: ${value}`).join("; "),
    applyTemplate: (template) =>
      template.replace(/\{\{\s*([^{}]+?)\s*\}\}/g, (_, key) => String(selections[key] ?? "")),
  };
  window.OpenWebUIBridge = bridge;

  function select(element, key) {
    const value = attribute(element, "value") ?? element.textContent.trim();
    const several = /^multi/.test(attribute(element, "selection-mode") ?? "");
    const before = [selections[key] ?? []].flat();
    const toggled = before.includes(value) ? before.filter((v) => v !== value) : [...before, value];
    bridge.setSelection(key, several ? toggled : value);
    for (const other of document.querySelectorAll("[data-openwebui-select]")) {
      if (attribute(other, "select") !== key) continue;
      const its = attribute(other, "value") ?? other.textContent.trim();
      other.setAttribute("aria-pressed", [selections[key]].flat().includes(its));
    }
  }

  function act(element) {
    const text = (name) => {
      const template = attribute(element, name + "-template");
      return template === null ? attribute(element, name) : bridge.applyTemplate(template);
    };
    const key = attribute(element, "select");
    if (key) select(element, key);
    const fills = attribute(element, "action") === "fill";
    if (text("prompt")) (fills ? bridge.fill : bridge.submit)(text("prompt"));
    if (text("copy")) bridge.copy(text("copy"));
    if (text("link")) bridge.openLink(text("link"));
    return key || text("prompt") || text("copy") || text("link");
  }

  addEventListener("click", (event) => {
    for (const element of event.composedPath().filter((node) => node instanceof Element)) {
      if (element.onclick) return;
      if (act(element)) return event.preventDefault();
    }
  });
  addEventListener("DOMContentLoaded", () =>
    new ResizeObserver(bridge.reportHeight).observe(document.body));
  systemDark.addEventListener("change", bridge.syncTheme);
  if (host) new MutationObserver(bridge.syncTheme).observe(host, { attributeFilter: ["class"] });
  bridge.syncTheme();
})();
"""


def rich_page(html: str, theme: object) -> str:
    """The bridge goes first, so that the page's own scripts can use it and its styles win."""
    if BRIDGE_MARKER in html:
        return html
    chosen = {"light": "light", "dark": "dark", "oled-dark": "dark"}.get(str(theme), "")
    # A page that sets colours and knows no dark theme was made for a white sheet.
    sets_colours = re.search(r"(color|background)[\w-]{0,20}\s{0,5}[:=]", html, re.I)
    if sets_colours and not re.search(r"--richui-|prefers-color-scheme|data-theme|\.dark\b", html):
        chosen = "fixed"
    body = re.sub(r"\A\s*<!doctype[^>]*>", "", html, flags=re.I)
    return (
        f'<!doctype html><meta charset="utf-8"><style>{BRIDGE_STYLE}</style>'
        f'<script {BRIDGE_MARKER} data-theme="{chosen}">{BRIDGE_SCRIPT}</script>{body}'
    )

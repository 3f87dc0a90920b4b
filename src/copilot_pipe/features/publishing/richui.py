"""A published page as an embed that fits, follows the theme and can offer prompts."""

from __future__ import annotations

import re

from copilot_pipe.features.publishing.page_frame import frame_script

BRIDGE_MARKER = 'data-openwebui-richui-bridge="1"'
SETS_COLOURS = re.compile(r"(color|background)[\w-]{0,20}\s{0,5}[:=]", re.I)
# These selectors match what the bridge sets on the root. A page that sets it has its own switch.
USES_OUR_MARKS = re.compile(r"\[data-theme|(html|:root)\.dark(?![\w-])|(?<![\w)])\.dark +[\w.#*]")
HAS_OWN_SWITCH = re.compile(
    r"""Attribute\(\s?["'`]data-theme|dataset\.theme\s?=[^=]|classList\.\w+\(\s?["'`]dark["'`]"""
    r"|<(html|body)\b[^<>]{0,200}data-theme"
)
FILLS_WINDOW = re.compile(
    r"(?<!max-)height\s{0,5}:[^;{}]{0,20}?(\d{3}|[5-9]\d)[dsl]?vh|h-(screen|dvh)\b|\bvh-100|innerHeight"
    r"|\b(html|body)\b[^{}<>]{0,40}\{[^{}]{0,300}?(?<!max-)height\s{0,5}:\s{0,5}100%"
)
BRIDGE_STYLE = """
:where(:root) { --richui-bg: #fff; --richui-surface: #f5f5f5; --richui-text: #1f2937;
  --richui-muted: #6b7280; --richui-border: #e5e7eb; --richui-accent: #2563eb; }
:where(:root[data-richui=dark]) { color-scheme: dark; --richui-bg: #171717;
  --richui-surface: #262626; --richui-text: #ececec; --richui-muted: #a3a3a3;
  --richui-border: #404040; --richui-accent: #60a5fa; }
:where(body) { margin: 0; font-family: system-ui, sans-serif; }
:where(:root:not([data-fills]) body) { padding: 12px; }
:where(:root[data-richui] body) { background: var(--richui-bg); color: var(--richui-text); }
:where(:root[data-bare]) { background: Canvas; }
"""
BRIDGE_SCRIPT = r"""
(() => {
  const root = document.documentElement;
  let { theme: published, fills } = document.currentScript.dataset;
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
      let height = Math.ceil(Math.max(root.offsetHeight, document.body?.offsetHeight ?? 0));
      const gap = height - innerHeight;
      // A page sized by its window grows with every report, so it gets a window as in a tab.
      fills ||= height !== reported && gap > 0 && gap === lastGap && innerHeight === reported;
      if (fills) height = Math.round(Math.min(Math.max(screen.availHeight * 0.7, 480), 760));
      if (height === reported) return;
      [reported, lastGap] = [height, gap];
      post("iframe:height", { height });
    },
    syncTheme() {
      if (published === "own") { // A frame is transparent where a tab has a sheet behind the page.
        root.removeAttribute("data-bare");
        const isPainted = (style) =>
          style.backgroundColor !== "rgba(0, 0, 0, 0)" || style.backgroundImage !== "none";
        const styles = [root, document.body ?? root].map((one) => getComputedStyle(one));
        return root.toggleAttribute("data-bare", !!document.body && !styles.some(isPainted));
      }
      const chosen = published ? published === "dark" : systemDark.matches;
      const dark = host ? host.classList.contains("dark") : chosen;
      root.dataset.theme = root.dataset.richui = dark ? "dark" : "light";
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
  addEventListener("DOMContentLoaded", () => {
    new ResizeObserver(bridge.reportHeight).observe(document.body);
    if (published !== "own") return;
    const switches = new MutationObserver(bridge.syncTheme);
    for (const one of [root, document.body])
      switches.observe(one, { attributeFilter: ["class", "style", "data-theme"] });
    bridge.syncTheme();
  });
  root.toggleAttribute("data-fills", !!fills);
  if (fills) bridge.reportHeight();
  // A script may measure its window only once, while the frame still has its first 150 pixels.
  if (fills === "measures" && innerHeight <= 150)
    addEventListener("resize", () => innerHeight > 150 && location.reload());
  systemDark.addEventListener("change", bridge.syncTheme);
  if (host) new MutationObserver(bridge.syncTheme).observe(host, { attributeFilter: ["class"] });
  bridge.syncTheme();
})();
"""


def follows_theme(sources: str) -> bool:
    """Any other page has its own colours, and is left as it would be in a tab."""
    if HAS_OWN_SWITCH.search(sources):
        return False
    is_ours = "--richui-" in sources or USES_OUR_MARKS.search(sources)
    return bool(is_ours) or not SETS_COLOURS.search(sources)


def rich_page(html: str, theme: object, sources: str) -> str:
    """The bridge goes first, so that the page's own scripts can use it and its styles win."""
    if BRIDGE_MARKER in html:
        return html
    chosen = {"light": "light", "dark": "dark", "oled-dark": "dark"}.get(str(theme), "")
    settings = f'data-theme="{chosen if follows_theme(sources) else "own"}"'
    if FILLS_WINDOW.search(sources):
        measures = re.search("(inner|client|offset)Height", sources)
        settings += f' data-fills="{"measures" if measures else "yes"}"'
    bridge = (
        f"<style>{BRIDGE_STYLE}</style><script {BRIDGE_MARKER} {settings}>{BRIDGE_SCRIPT}</script>"
    )
    body = re.sub(r"\A\s*<!doctype[^>]*>", "", html, flags=re.I)
    own_lines = bridge.count("\n")
    return f'<!doctype html><meta charset="utf-8">{bridge}{frame_script(html, own_lines)}{body}'

"""Finding the local files that a page's scripts load, and serving them from inside the page."""

from __future__ import annotations

import json
import re
from pathlib import PurePosixPath
from urllib.parse import quote

from copilot_pipe.core.json_values import Json

PAGE_ORIGIN = "https://page.invalid/"  # The page's files get addresses here, which nobody can own.
LOADED_SUFFIX = (
    r"\.(?:(?:geo|topo|nd)?json|jsonl|[ct]sv|txt|md|xml|ya?ml|xlsx|html|css|m?js|wasm|glb|gltf|obj"
    r"|png|jpe?g|gif|webp|avif|svg|pdf|mp[34]|wav|ogg|webm|woff2?|ttf)"
)
# Neither a download's name nor another page is a file to load.
NAMED_FILE = re.compile(
    r"""(download['"]?\s?[=,:(]\s?|href=(?=.[^"']{0,200}\.html))?"""
    rf"""["'`]([\w./][\w ./%@()-]{{0,200}}{LOADED_SUFFIX})[?#"'`]"""
)
# As in `data/${year}.json` and "data/" + year + ".json".
BUILT_NAME = re.compile(
    rf"""["'`]([\w./-]{{0,100}})(?:\$\{{[^`\n]{{1,99}}\}}|["'] ?\+[^;\n]{{1,99}}?["'])"""
    rf"""({LOADED_SUFFIX})[?"'`]"""
)
MODULE_NAME = re.compile(
    r"""(\b(?:from|import)\s{0,9}\(?\s{0,9}["'`])([^"'`$\n]{1,300})(?=["'`$])"""
)
INLINE_SCRIPT = re.compile(r"(<script\b[^<>]{0,500}>)(.*?)(</script\b[^<>]{0,9}>|\Z)", re.I | re.S)
PAGE_OPENING = re.compile(r"\A(?:\s|<!--.{0,999}?-->)*+(?:<!doctype[^>]{0,200}>)?", re.I | re.S)
LOADER_SCRIPT = r"""
(() => {
  const { files, base } = JSON.parse(document.currentScript.previousElementSibling.text);
  const origin = new URL(base).origin, beside = document.baseURI.replace(/[^/]*([?#].*)?$/, "");
  function local(given) {
    const address = String(given?.url ?? given).replace(beside, "").replace(/^\/(?!\/|api\/)/, "");
    const url = URL.canParse(address, base) && new URL(address, base);
    if (url.origin !== origin || /^(\/api\/|#|$)/.test(address)) return given;
    const found = files[decodeURIComponent(url.pathname).slice(1)];
    if (!found) console.error(`${address} is not among the page's files`);
    return found ?? given;
  }
  const { fetch } = window, { open } = XMLHttpRequest.prototype;
  window.fetch = (given, ...rest) => fetch(local(given), ...rest);
  XMLHttpRequest.prototype.open = function (method, given, ...rest) {
    return open.call(this, method, local(given), ...rest);
  };
  for (const name of ["Worker", "Audio"]) window[name] = new Proxy(window[name], {
    construct: (kind, given) => new kind(...given.map((one, n) => (n ? one : local(one)))) });
  for (const [kind, name] of [[HTMLImageElement, "src"], [HTMLMediaElement, "src"],
      [HTMLScriptElement, "src"], [HTMLLinkElement, "href"]]) {
    const own = Object.getOwnPropertyDescriptor(kind.prototype, name);
    Object.defineProperty(kind.prototype, name,
      { ...own, set(v) { own.set.call(this, local(v)); } });
  }
  new MutationObserver(() => {
    const unserved = ':is(img, audio, video, source)[src]:not([src*=":"])';
    for (const one of document.querySelectorAll(unserved)) {
      const given = one.getAttribute("src"), found = local(given);
      if (found !== given) one.setAttribute("src", found);
    }
    for (const { style } of document.querySelectorAll('[style*="url("]:not([style*="data:"])')) {
      const given = style.cssText, found = given.replace(/(?<=url\(")[^"]+/g, local);
      if (found !== given) style.cssText = found;
    }
  }).observe(document, { subtree: true, childList: true, attributeFilter: ["src", "style"] });
  addEventListener("click", ({ target }) => {
    const link = target.closest?.("a[href]"), given = link?.getAttribute("href");
    if (!link || /\.html?\b/.test(given) || local(given) === given) return;
    Object.assign(link, { href: local(given), download: link.download || given.split("/").pop() });
  }, true);
})();
"""


def with_hash_changes(script: str) -> str:
    """In the host's frame, an address that is only an anchor would load the host's own page."""
    return re.sub(r"""\blocation(\.href)?(?=\s?=\s?["'`]#)""", "location.hash", script)


def page_address(path: str) -> str:
    return PAGE_ORIGIN + quote(path.lstrip("/"))


def script_data(kind: str, data: Json) -> str:
    text = json.dumps(data).replace("<", r"\u003c")
    return f'<script type="{kind}">{text}</script>'


def before_all(page: str, addition: str) -> str:
    """Only the doctype stays in front, because anything before it changes the layout."""
    opening = PAGE_OPENING.match(page)
    return page[: (end := opening.end() if opening else 0)] + addition + page[end:]


def with_loader(page: str, folder: PurePosixPath, files: dict[str, str], import_map: Json) -> str:
    given = {"files": files, "base": page_address(f"{folder}/")}
    loader = f"{script_data('application/json', given)}<script>{LOADER_SCRIPT}</script>"
    modules = script_data("importmap", import_map) * any(import_map.values())
    return before_all(page, modules + loader * bool(files))

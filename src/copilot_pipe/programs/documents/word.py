"""Reading Word files."""

from __future__ import annotations

import itertools
import re
from html import unescape
from typing import Any

from .common import Lines, Parts, letters, packed, related, roman, text_in, unread, xml

WORD = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
TRUE = ("on", "1", "true")
CHINESE_DIGITS = ("", *"一二三四五六七八九")


def spelled(count: int, form: str | None) -> str:
    tens, units = divmod(count, 10)
    if form and re.match("(chinese|japanese|taiwanese)Counting", form) and 0 < count < 100:
        return CHINESE_DIGITS[tens] * (tens > 1) + "十" * (tens > 0) + CHINESE_DIGITS[units]
    ending = "th" if tens % 10 == 1 else {1: "st", 2: "nd", 3: "rd"}.get(units, "th")
    forms = {"lowerLetter": letters(count), "upperLetter": letters(count).upper()}
    forms |= {"lowerRoman": roman(count), "upperRoman": roman(count).upper()}
    forms |= {"decimalZero": f"{count:02}", "ordinal": f"{count}{ending}", "none": ""}
    return forms.get(form or "", str(count))


def word_value(element: Any, path: str) -> Any:
    found = element.find("/".join(WORD + step for step in path.split("/")))
    return None if found is None else found.get(f"{WORD}val", "on")


def word_run(text: str) -> Any:
    run = xml(f'<r xmlns="{WORD[1:-1]}"><t/></r>'.encode())
    run[0].text = text
    return run


def number_paragraphs(body: Any, styles: Any, numbering: Any) -> None:
    """Writes out the numbers that Word computes, because a contract refers to them."""
    by_style = {style.get(f"{WORD}styleId"): style for style in styles}
    abstract = {item.get(f"{WORD}abstractNumId"): item for item in numbering}
    lists = {item.get(f"{WORD}numId"): item for item in numbering.iter(f"{WORD}num")}
    counters: dict[str, dict[int, int]] = {}
    for paragraph in body.iter(f"{WORD}p"):
        sources = [paragraph, by_style.get(word_value(paragraph, "pPr/pStyle"), paragraph)]
        sources.append(by_style.get(word_value(sources[1], "basedOn"), paragraph))
        list_id, depth = (
            next(filter(None, (word_value(s, f"pPr/numPr/{name}") for s in sources)), "0")
            for name in ("numId", "ilvl")
        )
        if list_id not in lists or word_value(paragraph, "pPr/rPr/del"):
            continue
        family, depth = word_value(own := lists[list_id], "abstractNumId"), int(depth)
        found = (*abstract.get(family, own).iter(f"{WORD}lvl"), *own.iter(f"{WORD}lvl"))
        if depth not in (levels := {int(level.get(f"{WORD}ilvl")): level for level in found}):
            continue
        counts = {n: count for n, count in counters.get(family, {}).items() if n <= depth}
        for restart in own.findall(f"*[@{WORD}ilvl='{depth}']/{WORD}startOverride"):
            counts[depth] = int(restart.get(f"{WORD}val")) - 1
            restart.getparent().remove(restart)
        label = word_value(levels[depth], "lvlText") or ""
        for n in (n for n in levels if n <= depth):
            start, form = int(word_value(levels[n], "start") or 0), word_value(levels[n], "numFmt")
            count = counts[n] = counts[n] + (n == depth) if n in counts else start
            # A legal level writes all the levels in its label with digits.
            is_legal = word_value(levels[depth], "isLgl") in TRUE and form != "decimalZero"
            label = label.replace(f"%{n + 1}", str(count) if is_legal else spelled(count, form))
        counters[family] = counts
        is_bullet = word_value(levels[depth], "numFmt") == "bullet"
        if label := "-" if is_bullet else label:
            paragraph.insert(0, word_run(f"{'  ' * depth}{label} "))


def spell_out(root: Any) -> None:
    """Puts text in the place of what mammoth would drop in silence."""
    from lxml import etree

    etree.strip_elements(root, "{*}Fallback")
    etree.strip_tags(root, "{*}AlternateContent", "{*}Choice", f"{WORD}fldSimple", f"{WORD}ruby")
    etree.strip_tags(root, f"{WORD}rubyBase", f"{WORD}dir", f"{WORD}bdo", "{*}oMathPara")
    for part in reversed(list(root.iter("{*}drawing", "{*}pict", "{*}object", "{*}oMath"))):
        if boxes := part.findall(f".//{WORD}txbxContent"):
            part.tag, part[:] = f"{WORD}pict", boxes
        elif part.tag.endswith("oMath"):
            symbols = " ".join(symbol.text or "" for symbol in part.iter("{*}t"))
            part.getparent().replace(part, word_run(f"[Equation, layout not read: {symbols}]"))
        else:
            part.getparent().replace(part, word_run(unread(part)))
    for part in list(root.iter(f"{WORD}altChunk")):
        part.tag, part[:] = f"{WORD}p", [word_run("[Embedded document, not read]")]
    for run in list(root.iter(f"{WORD}r")):
        if word_value(run, "rPr/vanish") in TRUE and text_in(run):
            run[:] = word_run("[Hidden text, not read]")


def read_word(parts: Parts) -> Lines:
    import mammoth
    from lxml import etree

    main = next(related(parts, "", "officeDocument"))
    if re.search(rb"<\w+:(ins|del|moveTo) ", parts[main]):
        yield "[It has tracked changes. This is the text with all of them accepted.]"
    body = xml(parts[main]).find(f"{WORD}body")
    for kind in ("header", "footer"):
        for margin in (xml(parts[name]) for name in related(parts, main, kind)):
            if text_in(margin) or margin.find(".//{*}drawing") is not None:
                etree.strip_tags(margin, f"{WORD}hyperlink")  # The body lacks their targets.
                etree.SubElement(body, f"{WORD}p").append(word_run(f"## Page {kind}"))
                body.extend(margin)
    spell_out(body)
    for styles, numbering in itertools.product(
        related(parts, main, "styles"), related(parts, main, "numbering")
    ):
        number_paragraphs(body, xml(parts[styles]), xml(parts.pop(numbering)))
    parts[main] = etree.tostring(body.getparent())
    for name in related(parts, main, "footnotes", "endnotes", "comments"):
        spell_out(notes := xml(parts[name]))
        parts[name] = etree.tostring(notes)
    plain = "comment-reference => sup\nb =>\ni =>\nr[style-name='Strong'] =>"
    html = mammoth.convert_to_html(packed(parts), style_map=plain, include_embedded_style_map=False)
    # Tables, links and struck text keep their tags, less those that HTML does not need.
    text = re.sub(r'<li id="(\w+)-(\d+)">', r"[\1 \2] ", html.value)
    text = re.sub(r'<a href="#((?:foot|end)note)-(\d+)".*?</a>', r"[\1 \2]", text)
    text = re.sub(r' ?<a href="#\w+-ref-\d+">↑</a>', "", text)
    text = re.sub(r'<a (?:href="#|id=)[^>]*>(.*?)</a>', r"\1", text)
    text = re.sub(r"<h(\d)>", lambda heading: "#" * int(heading[1]) + " ", text)
    text = re.sub(r"(</p>)?</t[dh]>|<p>|</?(ol|li|dl|dd|thead|tbody)>|<dt[^>]*>", "", text)
    yield unescape(re.sub(r"</(p|h\d|tr|dt)>|<br />|(?<=</table>)", "\n", text)).rstrip()

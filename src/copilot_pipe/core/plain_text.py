"""Markdown for the places where the page shows text as it is: errors, notices and questions.

Only marks that are sure to be Markdown go, so `*.py`, `__init__` and `2**3` stay. Every pattern is
bounded, which keeps the time linear.
"""

from __future__ import annotations

import re

CODE_SPAN = re.compile(r"(?<!`)`([^`\n]{1,500})`(?!`)")
CODE_FENCE = re.compile(r" {0,8}(```|~~~)[^`]*")
TABLE_RULE = re.compile(r"(?=.*\|)(?=.*-)[-|: ]+")
HEADING_MARK = re.compile(r"^#{1,6} +")
BULLET_MARK = re.compile(r"^( {0,20})[-*+] +")
MARKDOWN_LINK = re.compile(r"!?\[([^\[\]]{1,300})\]\((https?://[^\s()]{1,2000})\)")
BOLD_MARKS = re.compile(r"(?<![\w*/])\*\*(?![\s*/])([^*]{1,500})(?<!\s)\*\*(?![\w*])", re.A)
ITALIC_MARKS = re.compile(r"(?<![^\s(])\*(?=\w)([^*]{1,500})(?<![\s/])\*(?![\w*])")
IN_CODE = "\0"  # The mark stands for a code span while the marks around it are read.


def with_quotes(markdown: str) -> str:
    """The text with quotation marks in place of its code spans' backticks."""
    return CODE_SPAN.sub(r'"\1"', markdown)


def plain_text(markdown: str) -> str:
    lines, is_code = [], False
    for line in markdown.replace(IN_CODE, "").splitlines():
        if CODE_FENCE.fullmatch(line):
            is_code = not is_code
        elif is_code:
            lines.append(line)
        elif not TABLE_RULE.fullmatch(line):
            lines.append(plain_line(line))
    return "\n".join(lines)


def plain_line(line: str) -> str:
    spans = iter(CODE_SPAN.findall(line))
    line = BULLET_MARK.sub(r"\1• ", HEADING_MARK.sub("", CODE_SPAN.sub(IN_CODE, line)))
    line = ITALIC_MARKS.sub(r"\1", BOLD_MARKS.sub(r"\1", MARKDOWN_LINK.sub(r"\1 (\2)", line)))
    if line.startswith("|") and line.endswith("|"):
        line = line[1:-1].strip()
    return re.sub(IN_CODE, lambda _: f'"{next(spans)}"', line)

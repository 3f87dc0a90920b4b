"""The skills that come with the function, for the files that people ask for most."""

from __future__ import annotations

from copilot_pipe.openwebui.skill_rows import Skill

WORKBOOKS_SKILL = """\
Use openpyxl, also to change a file; pandas would drop its formatting. If project/ has a template, \
load that, fill it, and keep its sheets, styles and names. openpyxl loses shapes and pivot charts \
of a file that it loads, so say so if there are any. Load .xlsm with keep_vba=True.
- View the source first. Clean it in Python, keep the cleaned rows on a sheet, and say what you \
dropped or guessed.
- Write totals and ratios as formulas, with English names and commas, and assumptions in labelled \
cells. Their values are computed when you view, publish or save the file. Prefer SUM, SUMIFS, \
COUNTIFS, INDEX, MATCH and IFERROR. Avoid [@Column], circular references and other files.
- Store numbers and dates as such, with a number_format. Set every column's width, freeze the \
header, and keep codes with leading zeros as text.
- For a chart use openpyxl.chart with a title, and set x_axis.delete and y_axis.delete to False.
Before you deliver, view each sheet with page, and check a total against the source. Mend what \
publishing finds, and publish again."""
DECKS_SKILL = """\
Use python-pptx. If project/ has a template, open that, print its layouts and their placeholders' \
idx, type and size, remove its sample slides, and fill its placeholders without setting fonts or \
colours. To open a .potx, copy the zip with "presentationml.template" changed to \
"presentationml.presentation" in [Content_Types].xml.
- Without a template, the layouts are made for 10 by 7.5 inches. If you widen the slide, set left, \
top, width and height of every placeholder that you use.
- Give a slide one message, as its title, and at most six short points of 18 pt or more. Text does \
not shrink by itself. Remove placeholders that you leave empty.
- Use native charts and tables, placed below the title's bottom edge. Give units and a source.
Before you deliver, view the deck with page "all", and each doubtful slide by its number. Mend \
what publishing finds, and publish again."""
REPORTS_SKILL = """\
For Word use python-docx. If project/ has a template, open that, keep its header, footer and page \
setup, and use only its named styles. Change text run by run, since setting a paragraph's text \
drops its formatting. Use real headings, lists and tables.
For a PDF, convert the Word file if the shell has soffice: \
soffice -env:UserInstallation=file://$TMPDIR/office --headless --convert-to pdf report.docx. \
Otherwise install reportlab and use its platypus layout, with Paragraph in table cells so that \
text wraps. Its own fonts are Western only; matplotlib's data folder has DejaVuSans.ttf. If you \
cannot install, use matplotlib's PdfPages.
- Lead with the conclusion. Take every figure from the data by code, never from memory.
- Draw charts with matplotlib at 200 dpi, with labelled axes and units.
Before you deliver, view the file with page "all", and look for cut tables and missing letters."""
PAGES_SKILL = """\
Write plain HTML, CSS and JavaScript in a folder of its own, and publish its index.html. If \
project/ has a style sheet or a logo, copy them there and use them. Styles, scripts, modules, \
pictures and data files that the page or its scripts name go along, up to 10 MB. Whoever gets the \
page gets those files too. For a bundler's project, publish the built page.
- It runs in a sandboxed frame about 700 px wide, or on a phone. It reaches no server of yours, \
and a CDN may be blocked, so prefer inline SVG or a library's file beside the page.
- Keep to one page, and switch views with #anchors. alert, confirm, prompt and IndexedDB do not \
work; use a <dialog>. In the chat, localStorage lasts until the user leaves the chat, so offer an \
export for what matters. The downloaded page keeps it.
- Either use var(--richui-bg, #fff), and likewise -surface, -text, -muted, -border and -accent, to \
follow the chat's theme, or set both text and background colours yourself.
Publishing reports the errors on loading. Mend them, and publish again. It clicks nothing, so \
test the logic yourself, with node if the shell has it."""
SHIPPED_SKILLS = (
    Skill("workbooks", "Make Excel files", WORKBOOKS_SKILL),
    Skill("decks", "Make slides", DECKS_SKILL),
    Skill("reports", "Make Word or PDF files", REPORTS_SKILL),
    Skill("pages", "Make web pages and apps", PAGES_SKILL),
)

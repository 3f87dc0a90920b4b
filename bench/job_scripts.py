"""Three jobs as a model would do them, step by step, on Python's own sources and documentation."""

from pydoc_data.topics import topics
from typing import NamedTuple

from harness.install import HOST_PYTHON, python_of

PAGES = dict(sorted(item for item in topics.items() if 1_500 < len(item[1]) < 16_000))
MAKE_SALES = """\
import csv, random
random.seed(1)
for year in range(2021, 2027):
    rows = [
        (f"{year}-{random.randint(1, 12):02}", f"shop-{random.randint(1, 40)}",
         f"item-{random.randint(1, 60)}", random.randint(1, 9), random.randint(100, 9000) / 100)
        for _ in range(4000)
    ]
    with open(f"sales-{year}.csv", "w") as file:
        csv.writer(file).writerows([("month", "shop", "item", "units", "price"), *rows])
"""
TOTALS = """\
import collections, csv, sys
totals = collections.Counter()
for row in csv.DictReader(open(sys.argv[1])):
    totals[tuple(row[key] for key in sys.argv[2:])] += int(row["units"]) * float(row["price"])
for key, total in totals.most_common(120):
    print(*key, f"{total:12.2f}")
"""


class Step(NamedTuple):
    tool: str
    arguments: dict
    needs: int | None = None  # The model must have the result of this earlier step in view.


def bash(command, needs=None):
    return Step("bash", {"command": command, "description": "Run it"}, needs)


def code_job():
    """Read a package's modules, and then mark each one, with a check after each change."""
    names = "charset encoders message generator header iterators parser policy quoprimime utils"
    # The sandbox shows only Open WebUI's Python.
    library = python_of(HOST_PYTHON).resolve().parents[1] / f"lib/python{HOST_PYTHON}"
    steps, views = [bash(f"cp -r {library}/email mail && ls mail")], {}
    for name in names.split():
        search = {"pattern": f"import.*{name}|{name}\\.", "output_mode": "content", "-n": True}
        steps.append(Step("grep", search | {"glob": "*.py", "head_limit": 30}))
        views[name] = len(steps)
        steps.append(Step("view", {"path": f"mail/{name}.py", "view_range": [1, 220]}))
        if len(views) % 2 == 0:
            for seen in list(views)[-2:]:
                change = {"old_str": "__all__ = [", "new_str": "REVIEWED = True\n__all__ = ["}
                steps.append(Step("edit", {"path": f"mail/{seen}.py", **change}, views[seen]))
                steps.append(bash(f"python3 -m py_compile mail/{seen}.py && echo {seen} compiles"))
    return [*steps, bash("grep -c REVIEWED mail/*.py", views["charset"])]


def data_job():
    """Look at six years of sales from several sides, and write up each year."""
    steps = [
        Step("create", {"path": "make.py", "file_text": MAKE_SALES}),
        Step("create", {"path": "totals.py", "file_text": TOTALS}),
        bash("python3 make.py && wc -l *.csv"),
    ]
    for year in range(2021, 2027):
        steps.append(Step("view", {"path": f"sales-{year}.csv", "view_range": [1, 40]}))
        first = len(steps)
        for keys in ("month", "shop", "item", "shop month", "item month"):
            steps.append(bash(f"python3 totals.py sales-{year}.csv {keys}"))
        text = f"# {year}\n\n" + "The strongest shops and items of the year, and why. " * 12
        steps.append(Step("create", {"path": f"report-{year}.md", "file_text": text}, first))
    return [*steps, bash("cat report-*.md > report.md && wc report.md", 4)]


def research_job():
    """Read thirty pages, and take notes on every three. The last note goes back to the first."""
    steps = []
    for number, name in enumerate(list(PAGES)[:30], 1):
        steps.append(Step("fetch_page", {"name": name}))
        if number % 3 == 0:
            text = "What these pages say, with the place of each claim. " * 15
            note = {"path": f"notes-{number}.md", "file_text": text}
            steps.append(Step("create", note, len(steps) - 3 if number < 30 else 0))
    return [*steps, bash("cat notes-*.md | wc")]


JOBS = {"Code": code_job, "Data": data_job, "Research": research_job}

"""Printing Markdown tables as their rows are measured."""


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def table(*heads):
    print()
    row(*heads)
    print("|-" * len(heads) + "|")

"""Telling a slip of the fingers from another word."""

from __future__ import annotations

from os.path import commonprefix


def is_within_slips(typed: str, meant: str, slips: int) -> bool:
    """A slip is a letter that is missing, extra, wrong, or swapped with the next."""
    if typed == meant or not slips or abs(len(typed) - len(meant)) > slips:
        return typed == meant
    start = len(commonprefix([typed, meant]))
    typed, meant = typed[start:], meant[start:]
    repairs = [(typed[1:], meant), (typed, meant[1:]), (typed[1:], meant[1:])]
    repairs += [(typed[2:], meant[2:])] if typed[:2] == meant[1::-1] else []
    return any(is_within_slips(*repair, slips - 1) for repair in repairs)

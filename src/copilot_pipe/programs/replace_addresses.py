"""Rewrites commits so that they carry a public address, and prints the new id of the last one.

The same commits always get the same ids, so a later push continues an earlier one.
"""

import re
import subprocess
import sys

SIGNATURE = re.compile(rb"\ngpgsig(-sha256)? .*(\n .*)*")


def git(*arguments: str, content: bytes = b"") -> bytes:
    line = ["git", "-C", sys.argv[1], *arguments]
    answer = subprocess.run(line, input=content, stdout=subprocess.PIPE)
    return sys.exit(answer.returncode) if answer.returncode else answer.stdout


def rewritten(commit: bytes, private: re.Pattern[bytes], public: str, ids: dict[str, str]) -> bytes:
    head, gap, message = private.sub(lambda _: public.encode(), commit).partition(b"\n\n")
    head = re.sub(
        rb"(?m)(?<=^parent )\w+$", lambda old: ids.get(old[0].decode(), "").encode() or old[0], head
    )
    # A signature does not hold for a changed commit, and can name its maker.
    return commit if head + gap + message == commit else SIGNATURE.sub(b"", head) + gap + message


def replace_addresses(public: str, addresses: str, tip: str, *published: str) -> None:
    choices = "|".join(map(re.escape, addresses.split()))
    private = re.compile(rf"(?<![\w.+-])({choices})(?![\w-]|\.\w)".encode(), re.I)
    ids: dict[str, str] = {}
    listed = git("rev-list", "--reverse", "--topo-order", tip, "--not", *published)
    for old in listed.decode().split():
        commit = git("cat-file", "commit", old)
        if (changed := rewritten(commit, private, public, ids)) != commit:
            new = git("hash-object", "-w", "-t", "commit", "--stdin", content=changed)
            ids[old] = new.decode().strip()
    print(ids.get(tip, tip))


if __name__ == "__main__":
    replace_addresses(*sys.argv[2:])

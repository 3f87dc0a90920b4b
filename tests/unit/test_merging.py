"""A job's changes lose nothing of the branch's, and the branch's nothing of the job's."""

import random

from copilot_pipe.workspace.merging import folders_above, merged_tree
from copilot_pipe.workspace.trees import FileEntry


def random_change(chance, tree):
    tree = dict(tree)
    for _ in range(chance.randrange(4)):
        path = "/".join(chance.choices("ab", k=chance.randint(1, 3)))
        tree = {p: entry for p, entry in tree.items() if not f"{p}/".startswith(f"{path}/")}
        if chance.random() < 0.7:
            tree |= dict.fromkeys(folders_above(path), "folder")
            tree[path] = FileEntry(0o644, 0, str(chance.random()))
    return tree


def test_a_repositorys_index_stays_with_its_branches():
    def tree(index, branch):
        files = {"r/.git/index": index, "r/.git/main": branch}
        entries = {path: FileEntry(0, 0, content) for path, content in files.items()}
        return {"r": "folder", "r/.git": "folder"} | entries

    before, committed, looked = tree("a", "a"), tree("b", "b"), tree("c", "a")
    assert merged_tree(looked, before, committed, "job-1") == committed
    assert merged_tree(committed, before, looked, "job-1") == committed
    assert merged_tree(committed, before, tree("b", "d"), "job-1").items() >= committed.items()


def test_every_new_content_survives_in_a_whole_tree():
    chance = random.Random(0)
    for _ in range(3_000):
        before = random_change(chance, random_change(chance, {}))
        branch, after = random_change(chance, before), random_change(chance, before)
        merged = merged_tree(branch, before, after, "job-1")
        assert {*branch.values(), *after.values()} - {*before.values()} <= {*merged.values()}
        assert all(merged.get(one) == "folder" for path in merged for one in folders_above(path))
        assert all(merged[p] == e for p, e in branch.items() if e not in ("folder", before.get(p)))
        assert merged_tree(before, before, after, "job-1") == after

"""/storage, as a user and an admin see it."""

import re

from playwright.sync_api import expect

from harness.wires import call


def test_storage_lists_chats_by_size_and_users_for_an_admin(admin, valves, provider, open_tab):
    admin.set_valves(**valves, USER_STORAGE_MB=100)
    user, titles = (
        admin.add_user("hoarder"),
        {1: "a|b](/x) `<img src=x>` $1 $2", 4: "Large", 2: "Gone"},
    )
    chats = {size: user.chat() for size in titles}
    for size, chat in chats.items():
        provider.say(call("bash", command=f"head -c {size}M /dev/urandom > data"), "Done.")
        chat.say("Write.")
        user.post(f"/api/v1/chats/{chat.id}", {"chat": {"title": titles[size]}})
    user.request("DELETE", f"/api/v1/chats/{chats[2].id}")
    assert "Only an admin" in user.chat().say("/storage all").error

    tab = open_tab(user)
    tab.say("/storage ", re.compile(r"You can store 85\.\d MB more"))
    rows = [
        r"Large\s*8.1 MB",
        r"Deleted chats.*4.1 MB",
        r"a\|b\]\(/x\) <img src=x> \$1 \$2\s*2.1 MB",
    ]
    expect(tab.page.locator("tbody tr")).to_have_text(
        [*map(re.compile, [*rows, r"Total.*14\.[1-3] MB"])]
    )
    tab.screenshot("storage")
    tab.page.locator("tbody").get_by_role("link", name="Large").click()
    tab.page.wait_for_url(f"**/c/{chats[4].id}")

    for typed in ("/storage all", " /Storage  ALL ", "/storage --all", "／storage　all"):
        assert "| `hoarder` | 14." in admin.chat().say(typed).text
    assert len(provider.requests) == 6
    open_tab(admin).say("/storage all", "The server's disk has")

"""Open WebUI's pages in a headless browser."""

from playwright.sync_api import expect

from harness import install

expect.set_options(timeout=30_000)


def launch(playwright):
    path = install.chromium()
    # The pages ask other sites for fonts and news; tests stay on loopback.
    loopback_only = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    return playwright.chromium.launch(executable_path=path, args=[loopback_only])


class Tab:
    def __init__(self, browser, user, path="/", settings=(), **options):
        self.user = user
        user.post(
            "/api/v1/users/user/settings/update",
            {"ui": {"showChangelog": False, "toolServers": [], **dict(settings)}},
        )
        token = user.account["token"]
        self.context = browser.new_context(viewport={"width": 1200, "height": 1000}, **options)
        self.context.add_cookies([{"name": "token", "value": token, "url": user.host.url}])
        self.context.add_init_script(f"if (window === top) localStorage.token = {token!r}")
        self.page = self.context.new_page()
        # Older pages give it no label; it is the round button with a stop sign.
        self.stop_button = self.page.locator(
            "button[aria-label=Stop], form button.bg-white.rounded-full"
        )
        self.page.goto(user.host.url + path)

    def send(self, text):
        self.page.locator("#chat-input").fill(text)
        self.page.locator("#send-message-button").click()

    def sees(self, text):
        expect(self.page.get_by_text(text).first).to_be_visible()

    def settled(self):
        expect(self.stop_button).to_have_count(0)

    def say(self, text, reply):
        self.send(text)
        self.sees(reply)
        self.settled()

    def press(self, label, index=-1):
        """Buttons beside a message show only under the pointer."""
        self.page.locator(f"button[aria-label='{label}']").nth(index).dispatch_event("click")

    def screenshot(self, name):
        self.page.wait_for_timeout(700)  # transitions
        self.page.screenshot(
            path=install.CACHE / "screenshots" / f"{name}-{self.user.host.version}.png"
        )

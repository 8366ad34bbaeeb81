"""The team picker."""

import json
import urllib.request

from conftest import ADMIN_SECRET, GATEWAY, photograph
from playwright.sync_api import Page, expect


def call(method: str, path: str, secret: str, body: object) -> bytes:
    headers = {"authorization": f"Bearer {secret}"}
    request = urllib.request.Request(GATEWAY + path, json.dumps(body).encode(), headers, method=method)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30) as answer:
        return bytes(answer.read())


def test_the_picker_appears_with_a_second_team_and_every_view_follows_it(page: Page) -> None:
    picker = page.get_by_label("Team")
    expect(picker).to_be_hidden()
    secret = json.loads(call("POST", "/teams/bolt", ADMIN_SECRET, {}))["secret"]
    call("PUT", "/hosts/bolt-laptop", secret, {"login": "zoe", "channels": [{"id": "c", "repo": "bolt/site"}]})
    page.get_by_role("link", name="Hosts").click()
    expect(page.locator("#team option")).to_have_count(2)

    picker.fill("bolt")
    picker.press("Enter")
    expect(page.locator("tbody tr")).to_contain_text(["bolt-laptop"])
    page.get_by_role("link", name="Projects").click()
    expect(page.locator("tbody a")).to_have_text(["github:bolt/site"])
    photograph(page, "teams")
    page.get_by_role("link", name="github:bolt/site").click()
    expect(page.get_by_text("Nobody is here.")).to_be_visible()
    page.reload()
    expect(picker).to_have_attribute("placeholder", "bolt")

    picker.fill("nobody")
    picker.press("Enter")
    expect(page.get_by_text('there is no team "nobody"')).to_be_visible()

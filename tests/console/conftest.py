"""A browser on one gateway's console, and hosts on the other gateway."""

import json
import os
import urllib.parse
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest
from playwright.sync_api import Browser, ConsoleMessage, Page, expect, sync_playwright
from websockets.sync.client import ClientConnection, connect

SECRET = os.environ["LOBBY_SECRET"]
ADMIN_SECRET = os.environ["LOBBY_ADMIN_SECRET"]
CONSOLE = os.environ["LOBBY_ADMIN_URLS"].split(",")[0]
GATEWAY = os.environ["LOBBY_URLS"].split(",")[1]
AUTHORIZATION = {"authorization": f"Bearer {SECRET}"}

expect.set_options(timeout=30_000)


class Team:
    """Makes traffic."""

    def __init__(self, sockets: ExitStack) -> None:
        self.sockets = sockets

    def publish(self, host: str, login: str, channels: list[dict[str, str]]) -> None:
        body = json.dumps({"login": login, "channels": channels}).encode()
        request = urllib.request.Request(f"{GATEWAY}/hosts/{host}", body, AUTHORIZATION, method="PUT")
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30).close()

    def join(self, project: str, host: str, login: str, away: bool = False) -> ClientConnection:
        url = f"{GATEWAY.replace('http', 'ws', 1)}/lobbies/{urllib.parse.quote(project, safe='')}"
        socket = self.sockets.enter_context(connect(url, additional_headers=AUTHORIZATION, proxy=None, max_queue=None))
        socket.send(json.dumps({"op": "hello", "host": host}))
        socket.send(json.dumps({"op": "presence", "presence": {"login": login, "channels": ["c"], "away": away}}))
        return socket

    def emit(self, socket: ClientConnection, kind: str, name: str) -> None:
        """Returns once the event is stored."""
        event = {"channel": name, "kind": kind, "listing": {"id": name, "name": name}}
        socket.send(json.dumps({"op": "lifecycle", "event": event}))
        while json.loads(socket.recv(30)).get("event", {}).get("channel") != name:
            pass


@pytest.fixture
def team() -> Iterator[Team]:
    with ExitStack() as sockets:
        yield Team(sockets)


@pytest.fixture(scope="session")
def browser() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=os.environ["CHROMIUM"], args=["--no-proxy-server"])


@pytest.fixture
def visitor(browser: Browser) -> Iterator[Page]:
    """A page that fails its test on a script error, a policy violation, or a request that is not a GET of ours."""
    faults: list[str] = []

    def note(message: ConsoleMessage) -> None:
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    page = browser.new_page(viewport={"width": 1180, "height": 620}, locale="en-GB")
    requests: set[tuple[str, bool]] = set()
    page.on("console", note)
    page.on("pageerror", lambda error: faults.append(error.message))
    page.on("request", lambda request: requests.add((request.method, request.url.startswith(CONSOLE))))
    page.goto(CONSOLE)
    yield page
    page.close()
    assert faults == []
    assert requests == {("GET", True)}


@pytest.fixture
def page(visitor: Page) -> Page:
    visitor.get_by_label("Secret").fill(ADMIN_SECRET)
    visitor.keyboard.press("Enter")
    expect(visitor.get_by_role("heading", name="Projects")).to_be_visible()
    return visitor


def photograph(page: Page, name: str) -> None:
    page.screenshot(path=Path(os.environ["SCREENSHOTS"]) / f"{name}.png", caret="initial")


def open_lobby(page: Page, project: str) -> None:
    page.goto(f"{CONSOLE}/#lobby?{urllib.parse.urlencode({'project': project})}")

"""The chat page, in Chromium."""

import pytest
from playwright.sync_api import expect, sync_playwright

from support.commands import program, serving, wait_until
from support.served import metric


@pytest.fixture
def page():
    path = program("chromium")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path) as browser:
        expect.set_options(timeout=60_000)
        yield browser.new_page()


def test_a_chat_in_a_browser(page, scripted):
    fetched = []
    page.on("request", lambda request: fetched.append(request))

    def send(text):
        page.get_by_label("Message").fill(text)
        page.get_by_role("button", name="Send").click()
        return page.locator("article.assistant").last

    with serving(scripted, env={"API_KEY": "s3cret"}) as (url, _):
        page.goto(url)
        expect(page.get_by_role("alert")).to_contain_text("API key")
        page.get_by_label("API key").fill("s3cret")
        page.keyboard.press("Enter")
        expect(send("@split")).to_contain_text("é€😀<STOP>after")
        expect(send("@hermes").locator("details")).to_contain_text("It_may_rain.")
        assert [message["role"] for message in fetched[-1].post_data_json["messages"]] == ["user", "assistant", "user"]
        expect(send("<img src=x> @markup")).to_contain_text("<img/src=x/onerror")
        assert (page.locator("img").count(), page.title()) == (0, "ovship chat")
        expect(send("@forever")).to_contain_text("tick_tock_")
        page.get_by_role("button", name="Stop").click()
        wait_until(lambda: metric(url, "requests_total", status="499"))
        page.get_by_role("button", name="New chat").click()
        send("@llama" * 40_000)
        expect(page.get_by_role("alert")).to_contain_text("32768 tokens")
        expect(page.locator("article")).to_have_count(0)
        assert all(request.url.startswith(url) for request in fetched)

"""The page, in a real browser."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest
from helpers import ROOT, save_untrained
from huggingface_hub import SpaceCard
from packaging.requirements import Requirement
from processes import FORKS, command, free_port
from served import completion, mock_server

import hf_selfprove

sync_api = pytest.importorskip("playwright.sync_api")
expect = sync_api.expect
expect.set_options(timeout=120_000)
MARKUP = "<img src=x onerror=document.title='run'><b id=injected>${7*7} {{7*7}}</b>"
ECHO = f"""
from hf_selfprove import Claim, Message, ProofSystem, Reject

class Text(Message):
    text: str

class Reversed(Claim):
    answer: str

class Mirror(ProofSystem[Text, Reversed]):
    guarantee = {MARKUP!r}

    def verify(self, x, claim, coins):
        if claim.answer != x.text[::-1]:
            raise Reject(f"{{claim.answer}} is not the text backwards")
"""


@pytest.fixture(scope="module")
def browser():
    if not (path := next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)):
        pytest.skip("the page's tests need Chromium on the PATH")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@contextmanager
def opened(browser, port, is_running, width=1000):
    """The page, once its server is up. It may ask no other host for anything."""
    while not _is_open(port):
        assert is_running()
        time.sleep(0.05)
    page, outside, address = browser.new_page(viewport={"width": width, "height": 800}), [], f"http://127.0.0.1:{port}"
    page.route(
        lambda url: not url.startswith(address), lambda route: (outside.append(route.request.url), route.abort())
    )
    page.goto(address)
    expect(page.get_by_role("status").first).to_contain_text("No verdict yet")
    yield page
    page.close()
    assert outside == []


def _is_open(port, host="127.0.0.1"):
    with socket.socket() as probe:
        return not probe.connect_ex((host, port))


@contextmanager
def demo(browser, *options, **size):
    server = FORKS.Process(target=command, args=("demo", "--port", port := free_port(), *options))
    server.start()
    try:
        with opened(browser, port, server.is_alive, **size) as page:
            assert not _is_open(port, "127.0.0.2")  # as it would be if it listened on every interface
            yield page
        os.kill(server.pid, signal.SIGINT)
        server.join(30)
        assert server.exitcode == 0
    finally:
        server.kill()


def verdict(page):
    return page.locator("#verdict [role=status]")


def box(page, label):
    return page.get_by_role("textbox", name=label, exact=True)


def test_gcd_by_keyboard_at_a_phones_width(browser):
    with demo(browser, width=360) as page:
        keys = page.keyboard

        def tab_to(target):
            for _ in range(12):
                keys.press("Tab")
                if target.evaluate("element => element === document.activeElement"):
                    return
            raise AssertionError(f"The keyboard does not reach {target}")

        for label, text in ("a", "212"), ("b", "159"):
            tab_to(box(page, label))
            keys.press("Control+A"), keys.type(text)
        keys.press("Enter")
        expect(verdict(page)).to_have_text("Verified. The answer for a=212 b=159 is 53.")
        expect(box(page, "Proof")).to_have_value('{"u":1,"v":-1}')
        assert "done" in page.get_by_label("Scratchpad").input_value().splitlines()[-1]
        tab_to(box(page, "Claimed answer"))
        keys.press("Control+A"), keys.type("1")
        expect(verdict(page)).to_have_text("No verdict yet.")
        tab_to(page.get_by_role("button", name="Verify this claim"))
        keys.press("Enter")
        expect(verdict(page)).to_contain_text("Rejected: u*a + v*b is not the answer. There is no answer")
        box(page, "Claimed answer").fill("53"), box(page, "Proof").fill('{"u": -2, "v": 3}'), keys.press("Enter")
        expect(verdict(page)).to_contain_text("Verified")  # any valid proof counts
        box(page, "a").fill("many"), keys.press("Enter")
        expect(verdict(page)).to_contain_text("Rejected: a")
        expect(box(page, "Claimed answer")).to_have_value("")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_an_edited_sum_is_put_to_fresh_challenges(browser):
    with demo(browser, "--system", "sumcheck") as page:
        page.get_by_role("button", name="Example 2").click()
        expect(verdict(page)).to_contain_text("would pass with a chance of at most 0.0007")
        first, answer = box(page, "Dialogue").input_value(), int(box(page, "Claimed answer").input_value())
        assert "repetition 5" in first and "verifier:" in first
        page.get_by_role("button", name="Verify this claim").click()
        expect(box(page, "Dialogue")).not_to_have_value(first)
        expect(verdict(page)).to_contain_text("Verified")
        box(page, "Claimed answer").fill(str((answer + 1) % 31)), page.keyboard.press("Enter")
        expect(verdict(page)).to_contain_text("Rejected")


def test_a_users_system_with_markup_in_every_text(browser, tmp_path):
    (tmp_path / "mirror.py").write_text(ECHO)
    reply = completion(f'{MARKUP}\n{{"answer": "{MARKUP}"}}')
    with (
        mock_server(lambda _: reply) as url,
        demo(browser, "--system", tmp_path / "mirror.py", "--model", "any", "--base-url", url) as page,
    ):
        box(page, "text").fill(MARKUP[::-1]), page.keyboard.press("Enter")
        expect(verdict(page)).to_contain_text("Verified")
        assert MARKUP in verdict(page).inner_text() and MARKUP in page.get_by_label("Scratchpad").input_value()
        box(page, "text").fill(MARKUP), page.get_by_role("button", name="Verify this claim").click()
        expect(verdict(page)).to_contain_text(f"Rejected: {MARKUP} is not the text backwards")
        expect(page.locator("p", has_text=MARKUP)).to_have_count(2)
        assert page.locator("#injected").count() == 0 and page.title() != "run"


def test_a_space_runs_from_its_own_folder(browser, cli, tmp_path):
    example, space = ROOT / "examples/bipartite.py", tmp_path / "space"
    model = save_untrained(tmp_path / "model", str(example.with_suffix(".yaml")))
    assert cli("export", model, space, "--space", "--system", example, "--license", "mit").status == 0
    card, dockerfile = SpaceCard.load(space / "README.md").data, (space / "Dockerfile").read_text()
    assert card.sdk == "docker" and f"GRADIO_SERVER_NAME=0.0.0.0 GRADIO_SERVER_PORT={card.app_port}" in dockerfile
    needs = list(map(Requirement, (space / "requirements.txt").read_text().splitlines()))
    assert {"torch", "gradio"} <= {each.name for each in needs} and not any(each.marker for each in needs)
    assert not {"pytest", "playwright"} & {each.name for each in needs}
    script = "import runpy, hf_selfprove; assert '/space/' in hf_selfprove.__file__; runpy.run_path('app.py')"
    environment = os.environ | {"GRADIO_SERVER_PORT": str(port := free_port())}
    with subprocess.Popen([sys.executable, "-c", script], cwd=space, env=environment) as server:
        try:
            with opened(browser, port, lambda: server.poll() is None) as page:
                page.get_by_role("button", name="Prove", exact=True).click()
                expect(verdict(page)).to_contain_text("Rejected")  # its weights are random
                box(page, "edges").fill("[[0,1]]"), box(page, "Claimed answer").fill("yes")
                box(page, "Proof").fill('{"red": [0], "cycle": []}'), page.keyboard.press("Enter")
                expect(verdict(page)).to_contain_text("Verified")
        finally:
            server.kill()


def test_what_keeps_the_page_from_starting_is_named(cli, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        cli("demo", "--port", taken.getsockname()[1]).refused("is in use", "--port")
    monkeypatch.setitem(sys.modules, "gradio", None)
    with pytest.raises(hf_selfprove.SelfProveError, match="pip install gradio"):
        hf_selfprove.make_demo()

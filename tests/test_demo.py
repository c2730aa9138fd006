"""The page, in a real browser."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import pytest
from helpers import ROOT, save_untrained
from huggingface_hub import SpaceCard
from packaging.requirements import Requirement
from processes import FORKS, command, free_port
from served import completion, mock_server

import hf_selfprove
from hf_selfprove.data.splits import InputSource
from hf_selfprove.demo.page import Actions

sync_api = pytest.importorskip("playwright.sync_api")
expect = sync_api.expect
expect.set_options(timeout=120_000)
MARKUP = "<img src=x onerror=document.title='run'><b id=injected>${7*7} {{7*7}}</b>"
ECHO = f"""
from hf_selfprove import Claim, Message, ProofSystem, Reject
from pydantic import Field

class Text(Message):
    text: str = Field(description={MARKUP!r} + " *b* [a](b)")

class Reversed(Claim):
    answer: str

class Mirror(ProofSystem[Text, Reversed]):
    guarantee = statement = {MARKUP!r}

    def verify(self, x, claim, coins):
        'It reverses the text.'
        if claim.answer != x.text[::-1]:
            raise Reject(f"{{claim.answer}} is not the text backwards")
"""
WATCH = """() => {
    const verdict = document.getElementById("verdict");
    window.verdicts = [];
    new MutationObserver(() => verdicts.push(verdict.innerText)).observe(verdict, {subtree: true, childList: true});
}"""


@contextmanager
def opened(browser, port, is_running, width=1000, height=800):
    """The page, once its server is up. It may ask no other host for anything."""
    while not _is_open(port):
        assert is_running()
        time.sleep(0.05)
    page, outside = browser.new_page(viewport={"width": width, "height": height}), []
    address = f"http://127.0.0.1:{port}"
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


def box(page, name):
    return page.get_by_role("textbox", name=name, exact=True)


def listing(page, title):
    return page.get_by_role("region", name=title)


def press(page, button):
    page.get_by_role("button", name=button, exact=True).click()


def tab_to(page, target):
    for _ in range(12):
        page.keyboard.press("Tab")
        if target.evaluate("element => element === document.activeElement"):
            return
    raise AssertionError(f"The keyboard does not reach {target}")


def test_gcd_by_keyboard_on_a_phone(browser):
    with demo(browser, width=360, height=640) as page:
        keys = page.keyboard
        expect(page.get_by_text("numbers up to 18,446,744,073,709,551,615")).to_be_visible()
        expect(page.get_by_text("The answer has to divide both a and b")).to_be_visible()
        expect(box(page, "a")).to_have_value("212")
        for name, text in ("a", "6765"), ("b", "4181"):
            tab_to(page, box(page, name))
            keys.press("Control+A"), keys.type(text)
        keys.press("Enter")
        expect(verdict(page)).to_have_text("Verified. The answer is 1.")
        expect(verdict(page)).to_be_in_viewport(ratio=0.9)
        u, v = (int(box(page, name).input_value()) for name in "uv")
        assert u * 6765 + v * 4181 == 1

        scratchpad = listing(page, "Scratchpad")
        assert "done" in scratchpad.inner_text().splitlines()[-1]
        expect(page.locator("#details code", has_text="x-3y")).to_be_visible()  # in the legend
        tab_to(page, scratchpad), keys.press("End")
        page.wait_for_function("box => box.scrollTop > 100", arg=scratchpad.element_handle())

        box(page, "answer").focus(), keys.press("Control+A"), keys.type("2")
        tab_to(page, page.get_by_role("button", name="Verify this claim")), keys.press("Enter")
        expect(verdict(page)).to_have_text("Rejected: the answer does not divide a.")
        expect(verdict(page)).to_be_in_viewport(ratio=0.9)
        box(page, "a").fill("many"), keys.press("Enter")
        expect(verdict(page)).to_contain_text("This input cannot be used: a is not an integer")
        expect(box(page, "answer")).to_have_value("")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_verdict_stands_only_beside_its_own_claim(browser):
    with demo(browser) as page:
        keys = page.keyboard
        for edit in lambda: keys.press("Backspace"), lambda: keys.insert_text("7"), lambda: keys.press("Control+X"):
            press(page, "Example 1")
            expect(verdict(page)).to_have_text("Verified. The answer is 53.")
            box(page, "answer").focus(), keys.press("End"), keys.press("Shift+ArrowLeft"), edit()
            expect(verdict(page)).to_have_text("No verdict yet.")

        press(page, "Prove")
        expect(listing(page, "Scratchpad")).to_be_visible()
        for name, text in ("a", "46"), ("b", "20"), ("answer", "2"), ("u", "u=-3 v=7"):
            box(page, name).fill(text)
        keys.press("Enter")
        expect(verdict(page)).to_have_text("Verified. The answer is 2.")
        assert [box(page, name).input_value() for name in "uv"] == ["-3", "7"]
        expect(listing(page, "Scratchpad")).to_have_count(0)


def test_a_request_that_is_made_while_another_runs_is_answered(browser):
    arrived, released = threading.Event(), threading.Event()

    def slow(request):
        arrived.set(), released.wait(60)
        is_first = "212" in request["messages"][-1]["content"].rpartition("\n")[2]
        claim = {"answer": 53, "proof": {"u": 1, "v": -1}} if is_first else {"answer": 2, "proof": {"u": -1, "v": 1}}
        return completion(json.dumps(claim))

    with mock_server(slow) as url, demo(browser, "--system", "gcd", "--model", "any", "--base-url", url) as page:
        press(page, "Prove")
        assert arrived.wait(60)
        box(page, "a").fill("4"), box(page, "b").fill("6"), page.keyboard.press("Enter")
        page.evaluate(WATCH)
        released.set()
        expect(verdict(page)).to_have_text("Verified. The answer is 2.")
        assert not any("53" in text for text in page.evaluate("window.verdicts"))


def test_a_server_that_is_down_is_named(browser):
    url = f"http://127.0.0.1:{free_port()}/v1"
    with demo(browser, "--system", "gcd", "--model", "any", "--base-url", url) as page:
        press(page, "Prove")
        expect(verdict(page)).to_contain_text("No verdict: the server cannot be reached")


def test_an_edited_sum_is_put_to_fresh_challenges(browser):
    with demo(browser, "--system", "sumcheck") as page:
        expect(page.get_by_text("A list of 2 lists, each of 16 numbers from 0 to 30")).to_be_visible()
        expect(box(page, "tables")).to_have_value(json.dumps([[*range(1, 17)], [1] * 16], separators=",:"))
        press(page, "Prove")
        expect(verdict(page)).to_contain_text("12, modulo 31. A wrong one would pass with a chance of at most 0.0007")
        first = listing(page, "Dialogue").inner_text()
        assert "repetition 5" in first and "verifier:" in first
        tab_to(page, listing(page, "Dialogue"))
        press(page, "Verify this claim")
        expect(listing(page, "Dialogue")).not_to_have_text(first)
        expect(verdict(page)).to_contain_text("Verified")
        box(page, "answer").fill("13"), page.keyboard.press("Enter")
        expect(verdict(page)).to_contain_text("Rejected")


def test_each_example_of_graphs_is_drawn_and_proved(browser):
    with demo(browser, "--system", "graph-isomorphism") as page:
        expect(page.get_by_text("A list of edges, such as [[0,1],[1,2]]")).to_be_visible()
        for number, edges, answer in (2, 3, "no"), (1, 2, "yes"), (3, 6, "no"):
            press(page, f"Example {number}")
            expect(page.get_by_role("img", name="The first graph").locator("line")).to_have_count(edges)
            expect(verdict(page)).to_contain_text(f"Verified. The answer is {answer}.")


def test_a_users_system_with_markup_in_every_text(browser, tmp_path):
    (tmp_path / "mirror.py").write_text(ECHO)
    reply = completion(f'{MARKUP}\n{{"answer": "{MARKUP}"}}')
    with (
        mock_server(lambda _: reply) as url,
        demo(browser, "--system", tmp_path / "mirror.py", "--model", "any", "--base-url", url) as page,
    ):
        for place in f"The task: {MARKUP}", f"checks: It reverses the text. {MARKUP}", f"{MARKUP} *b* [a](b)":
            expect(page.get_by_text(place)).to_be_visible()
        box(page, "text").fill(MARKUP[::-1]), page.keyboard.press("Enter")
        expect(verdict(page)).to_contain_text("Verified")
        assert MARKUP in verdict(page).inner_text() and MARKUP in listing(page, "Scratchpad").inner_text()
        box(page, "text").fill(MARKUP), press(page, "Verify this claim")
        expect(verdict(page)).to_contain_text(f"Rejected: {MARKUP} is not the text backwards")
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
                press(page, "Prove")
                expect(verdict(page)).to_contain_text("The model failed")  # its weights are random
                for name, text in ("edges", "[[0,1]]"), ("answer", "yes"), ("red", "[0]"), ("cycle", "[]"):
                    box(page, name).fill(text)
                page.keyboard.press("Enter")
                expect(verdict(page)).to_contain_text("Verified")
                expect(page.get_by_text("Use via API")).to_have_count(0)
        finally:
            server.kill()


def test_what_keeps_the_page_from_starting_is_named(cli, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        cli("demo", "--port", taken.getsockname()[1]).refused("is in use", "--port")
    monkeypatch.setitem(sys.modules, "gradio", None)
    with pytest.raises(hf_selfprove.SelfProveError, match="pip install gradio"):
        hf_selfprove.make_demo()


def test_no_input_is_drawn_where_the_written_examples_suffice(monkeypatch):
    monkeypatch.delattr(InputSource, "take")
    assert list(Actions(hf_selfprove.load()).examples) == [("212", "159"), ("84", "36"), ("1071", "462")]

"""The documentation site, in a real browser."""

import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from helpers import ROOT

pytest.importorskip("mkdocs")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", folder], cwd=ROOT, check=True)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def page(browser, site):
    with browser.new_page(base_url=site, viewport={"width": 1280, "height": 800}) as page:
        page.set_default_timeout(120_000)
        yield page


def test_an_option_can_be_searched_for(page):
    page.goto("/index.html")
    page.get_by_text("Type to start searching").wait_for(state="attached")
    page.get_by_role("textbox", name="Search").press_sequentially("--attempts")
    page.locator(".md-search-result a[href*='self-correction.html']").first.wait_for()


def test_the_help_of_every_command_fits_the_page(page):
    page.goto("/cli.html")
    overflows = page.locator("pre code").evaluate_all("all => all.map(code => code.scrollWidth - code.clientWidth)")
    assert len(overflows) > 10 and not any(overflows)


@pytest.mark.parametrize("path", ["/results.html", "/reference/recipes.html"])
def test_names_in_tables_stay_on_one_line(page, path):
    page.goto(path)
    names = page.locator("table code").evaluate_all(
        """all => all.filter(code => !code.innerText.includes(" ")).map(code => {
            const text = new Range();
            text.selectNodeContents(code);
            return [code.innerText, text.getClientRects().length];
        })"""
    )
    assert names and [name for name, lines in names if lines > 1] == []

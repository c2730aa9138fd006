import base64
import re
import shutil
from html.parser import HTMLParser

import pytest
from helpers import TINY, edit_json, history, sets
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from hf_selfprove import train
from hf_selfprove.config.saved import EvaluationFile
from hf_selfprove.hub import locate_model
from hf_selfprove.publishing.runs import locate_runs, read_runs


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.sources += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "tl"
    logged = ["trainer.eval_steps=2", "trainer.save_steps=2", "trainer.logging_steps=1"]
    train("gcd/tl", folder, [*TINY, *logged])
    return folder


def test_the_page_is_self_contained_and_names_stay_text(cli, run, tmp_path):
    odd = shutil.copytree(run, tmp_path / "<script>$^$ & co")
    edit_json(odd / "evaluation.json", lambda record: record["results"][0].update(reasons={"<iframe>": 1}))
    assert cli("report", run, odd, "builtin:gcd", "--output", tmp_path / "report.html").status == 0
    page = Page(tmp_path / "report.html")
    assert not page.tags & {"script", "iframe", "link"} and odd.name in page.text
    assert "<iframe>0.00%25.00%0.00%" in page.text
    for part in "Learning curves", "by depth", "by size", "Reasons for rejection", "<a> +", "done":
        assert part in page.text
    assert f"{EvaluationFile.results_in(locate_model('builtin:gcd'))[0].verifiability:.2%}" in page.text
    assert len(page.sources) == 5 and all(source.startswith("data:image/svg+xml") for source in page.sources)
    svg = base64.b64decode(page.sources[0].partition(",")[2]).decode()
    first, second = (re.search(rf'id="run-{n}">\s*<path[^>]*style="([^"]*)"', svg)[1] for n in (0, 1))
    assert "#0072b2" in first and "dasharray" not in first and "#d55e00" in second and "dasharray" in second


def test_curves_count_rows_and_come_from_checkpoints_while_a_run_goes_on(cli, run, tmp_path):
    going = tmp_path / "other" / "tl"
    shutil.copytree(run / "checkpoint-2", going / "checkpoint-2")
    (going / "checkpoint-4").mkdir()
    (going / "checkpoint-4/trainer_state.json").write_text('{"global_st')
    whole, partial = read_runs(locate_runs([str(run), str(going)]))
    assert whole.curve("loss") == list(zip([4, 8, 12, 16], history(run, "loss"), strict=True))
    assert partial.curve("loss") == whole.curve("loss")[:2] and partial.name == "other/tl" != whole.name
    assert cli("report", going, "--output", tmp_path / "report.html").status == 0
    assert "At step 2 of 4" in Page(tmp_path / "report.html").text


def test_each_stage_is_a_run_and_the_curves_can_be_an_image(cli, run, tmp_path):
    for number in 1, 2:
        shutil.copytree(run, tmp_path / f"chain/stage-{number}")
    shutil.copy(locate_model("builtin:gcd") / "evaluation.json", tmp_path / "chain")
    found = [(stage.name, stage.headline.split) for stage in read_runs({"chain": tmp_path / "chain"})]
    assert found == [("chain/stage-1", "validation"), ("chain/stage-2", "test")]
    assert cli("report", tmp_path / "chain", "--output", tmp_path / "plot.png").status == 0
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_what_cannot_be_reported(cli, run, untrained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("report", untrained).refused("no logs and no results")
    cli("report", "./nowhere").refused("no model folder")
    cli("report", run, "--output", "report.pdf").refused(".html, .svg or .png")
    cli("report", "builtin:gcd", "--output", "plot.svg").refused("no curve")
    assert not list(tmp_path.iterdir())


def test_tensorboard_gets_the_verifiers_figures(cli, tmp_path):
    assert cli("train", "gcd/tl", "--output", tmp_path, *sets(*TINY, "trainer.report_to=tensorboard")).status == 0
    events = EventAccumulator(str(next(tmp_path.rglob("events.out.*")).parent)).Reload()
    assert [event.value for event in events.Scalars("eval/verifiability")] == history(tmp_path, "eval_verifiability")

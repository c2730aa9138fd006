import io

import pytest
from huggingface_hub.utils import enable_progress_bars

from hf_selfprove.progress import LateBar, closing_bars


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "quiet_seconds", "rank", "shown"),
    [(Terminal, 0, "0", True), (Terminal, 1000, "0", False), (Terminal, 0, "1", False), (io.StringIO, 0, "0", False)],
)
def test_a_bar_shows_only_after_a_wait_on_the_terminal_of_rank_0(monkeypatch, stream, quiet_seconds, rank, shown):
    monkeypatch.setattr("hf_selfprove.progress._QUIET_SECONDS", quiet_seconds)
    monkeypatch.setenv("RANK", rank)
    enable_progress_bars()  # an earlier command may have switched them off
    with LateBar(total=3, file=(screen := stream())) as bar:
        bar.update()
        bar.set_description("Fetching")
    assert "Fetching" in screen.getvalue() if shown else not screen.getvalue()


def test_bars_that_were_left_open_give_up_their_lines():
    enable_progress_bars()
    with closing_bars() as kind:
        bars = [kind(file=Terminal()) for _ in range(2)]
        assert bars[1].pos == bars[0].pos + 1
    with LateBar(file=Terminal()) as later:
        assert later.pos == bars[0].pos

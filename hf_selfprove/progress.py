"""A progress bar for work that is often too short to need one."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from huggingface_hub.utils.tqdm import tqdm

from hf_selfprove.launch import speaks

_QUIET_SECONDS = 2


class LateBar(tqdm):
    """A bar that appears on a terminal only after two seconds, and leaves no line behind.

    It obeys `huggingface_hub`'s switches for progress bars.
    """

    def __init__(self, *args: Any, **options: Any) -> None:
        self._shown_from = time.monotonic() + _QUIET_SECONDS  # tqdm's own `delay` is ignored by `refresh`
        hidden = True if options.get("disable") or not speaks() else None
        super().__init__(*args, **options | {"leave": False, "disable": hidden})

    def refresh(self, *args: Any, **options: Any) -> None:
        if time.monotonic() >= self._shown_from:
            super().refresh(*args, **options)

    def close(self) -> None:
        if time.monotonic() < self._shown_from:
            self.delay = _QUIET_SECONDS  # which tells tqdm that it has nothing to clear
        super().close()


@contextmanager
def closing_bars() -> Iterator[type[LateBar]]:
    """Yield a `tqdm_class` for `huggingface_hub`, and close its bars afterwards.

    The Hub client leaves its bars open, and any later bar would be drawn below their lines.
    """
    with ExitStack() as opened:

        class Bar(LateBar):
            def __init__(self, *args: Any, **options: Any) -> None:
                super().__init__(*args, **options)
                opened.callback(self.close)

        yield Bar

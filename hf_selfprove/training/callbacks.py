"""Progress on standard error, and a Ctrl-C that saves."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from accelerate import Accelerator
from tqdm.auto import tqdm
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

_SHOWN = (
    "loss",
    "mean_token_accuracy",
    "accuracy",
    "aligned",
    "informativeness",
    "acceptance",
    "truncated",
    "no_signal",
)


class Progress(TrainerCallback):
    """A bar on a terminal and plain lines elsewhere, in place of the trainer's dictionaries on standard output."""

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        hidden = None if state.is_world_process_zero and not args.disable_tqdm else True
        self._bar = tqdm(total=state.max_steps, initial=state.global_step, desc="Training", disable=hidden)

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self._bar.update()

    def on_log(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, logs: dict[str, Any], **_: Any
    ) -> None:
        if not state.is_world_process_zero:
            return
        step = f"step {state.global_step}/{state.max_steps}"
        if "eval_verifiability" in logs:
            tqdm.write(
                f"{step}: validation verifiability {logs['eval_verifiability']:.1%} greedy, "
                f"{logs['eval_verifiability_sampled']:.1%} at temperature 1",
                file=sys.stderr,
            )
        elif found := [f"{key.removeprefix('eval_')} {logs[key]:.3g}" for key in logs if key.startswith("eval_")]:
            tqdm.write(f"{step}: validation {', '.join(found)}", file=sys.stderr)
        elif shown := ", ".join(f"{key} {logs[key]:.4g}" for key in _SHOWN if key in logs):
            self._bar.set_postfix_str(shown, refresh=False)
            if self._bar.disable:
                print(f"{step}: {shown}", file=sys.stderr, flush=True)

    def on_train_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self._bar.close()


class SaveOnInterrupt(TrainerCallback):
    """The first Ctrl-C or SIGTERM finishes the step, saves and stops. A second one acts as usual."""

    def __init__(self, accelerator: Accelerator) -> None:
        self._accelerator = accelerator
        self._signalled = False
        self.stopped = False

    @contextmanager
    def listening(self) -> Iterator[None]:
        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        previous = {number: signal.getsignal(number) for number in numbers}

        def restore() -> None:
            for number, handler in previous.items():
                signal.signal(number, handler)

        def request_stop(*_: object) -> None:
            self._signalled = True
            if self._accelerator.num_processes == 1:  # a launcher passes the terminal's signal on a second time
                restore()

        for number in numbers:
            signal.signal(number, request_stop)
        try:
            yield
        finally:
            restore()

    def was_signalled(self) -> bool:
        """In any process, since all must stop at the same point."""
        return bool(self._accelerator.reduce(torch.tensor(int(self._signalled), device=self._accelerator.device)))

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if self.was_signalled() and state.global_step < state.max_steps:
            self.stopped = control.should_save = control.should_training_stop = True

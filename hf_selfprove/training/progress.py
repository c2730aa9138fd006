"""What a trainer shows while it runs."""

import sys
from typing import Any

from tqdm.auto import tqdm
from transformers import TrainerCallback, TrainerState, TrainingArguments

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

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: Any, **_: Any) -> None:
        hidden = None if state.is_world_process_zero and not args.disable_tqdm else True
        total = None if getattr(args, "max_minutes", None) else state.max_steps
        self._bar = tqdm(total=total, initial=state.global_step, desc="Training", disable=hidden)

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: Any, **_: Any) -> None:
        self._bar.update()

    def on_log(
        self, args: TrainingArguments, state: TrainerState, control: Any, logs: dict[str, Any], **_: Any
    ) -> None:
        if not state.is_world_process_zero:
            return
        step = f"step {state.global_step}/{state.max_steps}"
        if budget := getattr(args, "max_minutes", None):
            step = f"step {state.global_step}, minute {logs['minutes']:.1f} of {budget:g}"
        if "eval_verifiability" in logs:
            line = f"{step}: validation verifiability {logs['eval_verifiability']:.1%} greedy, "
            line += f"{logs['eval_verifiability_sampled']:.1%} at temperature 1"
            if "eval_verifiability_varied" in logs:
                line += f"; {logs['eval_verifiability_varied']:.1%} greedy on varied inputs"
            if "eval_score" in logs:
                line += f"; mean score {logs['eval_score']:.3g} greedy"
            if "eval_held_out_verifiability" in logs:
                line += f"; {logs['eval_held_out_verifiability']:.1%} greedy without the rows of the train split"
            elif logs.get("eval_held_out_samples") == 0:
                line += "; all of these rows are in the train split, so none is held out"
            tqdm.write(line, file=sys.stderr)
        elif found := [f"{key.removeprefix('eval_')} {logs[key]:.3g}" for key in logs if key.startswith("eval_")]:
            tqdm.write(f"{step}: validation {', '.join(found)}", file=sys.stderr)
        elif shown := ", ".join(f"{key} {logs[key]:.4g}" for key in _SHOWN if key in logs):
            self._bar.set_postfix_str(shown, refresh=False)
            if self._bar.disable:
                print(f"{step}: {shown}", file=sys.stderr, flush=True)

    def on_train_end(self, args: TrainingArguments, state: TrainerState, control: Any, **_: Any) -> None:
        self._bar.close()

"""Training without tuning: the settings that suit a small new model, and a schedule that follows the clock.

Each function here returns settings and changes nothing. `config.completed` uses them only where the user has set none.
"""

import sys
import time
from typing import Any

import torch
from accelerate.utils import broadcast
from tqdm.auto import tqdm
from transformers import TrainerCallback, TrainerControl, TrainerState

from hf_selfprove.config.recipe import MINUTES
from hf_selfprove.models.hardware import trains_in_bf16, weight_dtype
from hf_selfprove.proofs.annotation import Annotation
from hf_selfprove.tracing.annotation import Trace
from hf_selfprove.training.configs import require

TARGET = 0.99
FIRST_CYCLE = 1000  # steps
_MOST_STEPS_A_MINUTE = 12_000
_TOKENS_A_STEP = 800
_WARM_UP, _MEASURED = 20, 40  # steps
_RATES_OF_A_NEW_MODEL = {"muon_learning_rate": 0.015, "learning_rate": 0.01}
_RATES_OF_A_TRAINED_MODEL = {"muon_learning_rate": 0.005, "learning_rate": 0.003}
_MODEL = {
    "hidden_size": 96,
    "intermediate_size": 192,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "initializer_range": 0.04,
}


def length(args: Any, has_end: bool) -> dict[str, Any]:
    """For SFT that has a time budget, or that nothing else would end: the clock or the target ends the run."""
    if args.max_minutes is None and (has_end or args.max_steps != -1):
        return {}
    require(args, {"lr_scheduler_type": "linear"}, "A run with a time budget has a schedule of its own")
    minutes = args.max_minutes or MINUTES
    target = None if args.eval_strategy == "no" else TARGET
    return {"max_minutes": minutes, "max_steps": _most_steps(minutes), "stop_at": target}


def _most_steps(minutes: float) -> int:
    """TRL needs a number of steps. No machine takes this many in the time."""
    return int(minutes * _MOST_STEPS_A_MINUTE) + 1


def optimizer(args: Any, annotation: Annotation, is_new: bool) -> dict[str, Any]:
    """For a small model: a new one, or a traced one that trains on."""
    chosen: dict[str, Any] = {"adam_beta2": 0.95, "weight_decay": 0.01, "warmup_steps": _WARM_UP}
    if args.optim is None and not args.is_sharded:
        chosen |= _RATES_OF_A_NEW_MODEL if is_new else _RATES_OF_A_TRAINED_MODEL
    if not args.global_batch_size:
        rows = round(_TOKENS_A_STEP / annotation.layout.usual_tokens) if isinstance(annotation, Trace) else 16
        chosen["per_device_train_batch_size"] = max(1, rows)
    return chosen


def new_model(args: Any, annotation: Annotation) -> dict[str, Any]:
    return {
        "model_config": _sizes(args, annotation),
        "embedding_std": 0.2 if isinstance(annotation, Trace) else 0.5,
        "attention_gain": 2.0 if args.architecture == "qwen3" else None,
        "crop": 4 if annotation.window else None,
    }


def precision(args: Any, config: Any, is_adapter: bool) -> dict[str, Any]:
    """Whether bf16 pays on a CPU depends on the model. `args` is a completed config."""
    is_half = args.device.type == "cuda" and torch.float16 in (config.dtype, weight_dtype(args.device, config))
    if is_adapter and not args.bf16 and is_half:
        return {"fp16": True}  # without its loss scaling, gradients would underflow in the base
    is_free = args.use_cpu and not args.fp16
    return {"bf16": True} if is_free and trains_in_bf16(args.device, config.hidden_size, args.torch_compile) else {}


def _sizes(args: Any, annotation: Annotation) -> dict[str, Any]:
    if args.architecture == "gpt2":
        return {"n_embd": 96, "n_layer": 3, "n_head": 4, "n_positions": 2 * annotation.max_tokens}
    if args.architecture != "qwen3":
        return _MODEL
    # With a large RoPE base, most of a head is free to find a variable by its name, however far back it is.
    rotation = {"rope_parameters": {"rope_type": "default", "rope_theta": 100.0 if annotation.window else 1e5}}
    return _MODEL | rotation | ({} if args.model_config.keys() & _MODEL.keys() else {"head_dim": 32})


class Budget(TrainerCallback):
    """Cycles of the learning rate, each twice as long as the last, with a validation at each end.

    A model is at its best when the rate has just fallen to 0. So an easy task stops early, and a hard one goes on.
    """

    def __init__(self, args: Any, annotation: Annotation) -> None:
        self.minutes = 0.0
        self._args, self._annotation = args, annotation
        self._first_cycle = FIRST_CYCLE if args.max_steps == _most_steps(args.max_minutes) else args.max_steps

    def rate(self, step: int) -> float:
        """As a share of the peak."""
        number, done, length = self._cycle(step)
        warming, falling = (done + 1) / max(1, self._args.get_warmup_steps(length)), 2 * (1 - done / length)
        running_out = max(0.0, 3 * (1 - self.minutes / self._args.max_minutes))
        return float(0.8**number * min(1.0, warming, falling, running_out))

    def _cycle(self, step: int) -> tuple[int, int, int]:
        """Its number, the steps that are done in it, and its length."""
        number = (step // self._first_cycle + 1).bit_length() - 1
        return number, step - self._first_cycle * (2**number - 1), self._first_cycle << number

    def on_train_begin(self, args: Any, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self.minutes = max((entry.get("minutes", 0.0) for entry in state.log_history), default=0.0)
        self._start = time.monotonic() - 60 * self.minutes

    def on_step_end(self, args: Any, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self.minutes = (time.monotonic() - self._start) / 60
        if args.world_size > 1:  # by one process's clock, since all have to take the same step
            self.minutes = float(broadcast(torch.tensor(self.minutes, device=args.device)))
        is_over = self.minutes >= args.max_minutes
        control.should_training_stop |= is_over
        control.should_save |= is_over and args.save_strategy != "no"
        control.should_evaluate |= args.eval_strategy != "no" and (is_over or not self._cycle(state.global_step)[1])
        control.should_log |= control.should_save  # a resumed run reads its minutes from the log
        if state.global_step == _MEASURED and state.is_world_process_zero:
            tqdm.write(self._forecast(), file=sys.stderr)

    def _forecast(self) -> str:
        args, pace = self._args, _MEASURED / self.minutes
        steps = min(args.max_steps, round(pace * args.max_minutes, -2) or _MEASURED)
        text = f"At this pace, {args.max_minutes:g} minutes allow {steps:,.0f} steps"
        if isinstance(self._annotation, Trace):
            length = self._annotation.layout.usual_tokens
            tokens = steps * length * args.train_batch_size * args.gradient_accumulation_steps * args.world_size
            text += f", or {tokens / 1e6:.1f}M tokens at {length:,} a transcript"
        if not args.stop_at:
            return f"{text}."
        first = min(self._first_cycle / pace, args.max_minutes)
        return f"{text}. Training stops early at {args.stop_at:.0%} verified, first checked at minute {first:.1f}."

"""Training the runs of a sweep, one after another or in several processes."""

import logging
import os
import signal
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, redirect_stderr
from itertools import islice
from multiprocessing import active_children, get_context
from pathlib import Path

import torch
import transformers

from hf_selfprove.config.recipe import Chain, Recipe
from hf_selfprove.config.saved import SweepFile
from hf_selfprove.config.sweep import Sweep
from hf_selfprove.errors import SelfProveError, first_line
from hf_selfprove.models.hardware import tuned_process
from hf_selfprove.training.folder import RunFolder
from hf_selfprove.training.run import check, launch, train

logger = logging.getLogger(__name__)

Runs = dict[Path, Recipe | Chain]


def run_sweep(sweep: Sweep, output: Path, jobs: int = 1) -> dict[Path, str]:
    """Train what is not finished. A run that fails does not stop the others; its error is returned."""
    if output.exists() and not SweepFile.read(output) and (output.is_file() or any(output.iterdir())):
        raise SelfProveError(f"{output} already holds something else. Choose a new or empty folder with `output=`.")
    state = launch(next(iter(sweep.recipes.values())))
    if jobs > 1 and state.num_processes > 1:
        raise SelfProveError("Under a launcher, all processes train one run together. Leave out `jobs=`.")
    runs = {output / name: recipe for name, recipe in sweep.recipes.items()}
    pending = {path: recipe for path, recipe in runs.items() if not RunFolder(path, recipe).is_finished()}
    for path, recipe in {path.parent: recipe for path, recipe in pending.items()}.items():  # one seed of each
        try:
            check(recipe, path)
        except SelfProveError as error:
            raise SelfProveError(f"{path} cannot run. {error}") from None
    state.wait_for_everyone()  # each has looked at the folder before it changes
    if state.is_main_process:
        sweep.grid.write(output)
    done, failures = len(runs) - len(pending), {}
    logger.info("%d of %d runs are finished already.", done, len(runs))
    outcomes = _in_parallel(pending, jobs) if jobs > 1 else ((p, _attempt(r, p)) for p, r in pending.items())
    for number, (path, failure) in enumerate(outcomes, start=done + 1):
        logger.info("Run %d of %d, %s: %s", number, len(runs), path, failure or "finished.")
        if failure:
            failures[path] = failure
    return failures


def _attempt(recipe: Recipe | Chain, path: Path) -> str | None:
    try:
        train(recipe, path)
    except SelfProveError as error:
        return str(error)
    except Exception as error:  # such as a batch too large for the GPU
        return f"{type(error).__name__}: {first_line(error)}."
    return None


def _in_parallel(runs: Runs, jobs: int) -> Iterator[tuple[Path, str | None]]:
    """A run is handed out only when a process is free, so that a Ctrl-C begins no more of them."""
    waiting, threads = iter(runs.items()), max(1, torch.get_num_threads() // jobs)
    running: dict[Future[str | None], Path] = {}
    # A new process for each run, since training leaves settings and compiled code behind. Each leaves the
    # terminal's process group, or it would get a Ctrl-C twice, and the second would cut its saving short.
    pool = ProcessPoolExecutor(jobs, get_context("spawn"), getattr(os, "setpgrp", None), max_tasks_per_child=1)
    with pool, _stopping_workers():
        while True:
            for path, recipe in islice(waiting, jobs - len(running)):
                running[pool.submit(_logged_attempt, recipe, path, threads)] = path
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                if isinstance(future.exception(), BrokenProcessPool):
                    raise SelfProveError(
                        "A run's process died, perhaps for want of memory. Repeat the command with fewer `jobs=`."
                    )
                yield running.pop(future), future.result()


@contextmanager
def _stopping_workers() -> Iterator[None]:
    """However the sweep ends, by SIGTERM too, each worker is told to save and stop."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except BaseException:
        for worker in active_children():
            worker.terminate()
        raise
    finally:
        signal.signal(signal.SIGTERM, previous)


def _logged_attempt(recipe: Recipe | Chain, path: Path, threads: int) -> str | None:
    """Progress goes to a file beside the run's folder, where it cannot mix with another's."""
    torch.set_num_threads(threads)
    transformers.logging.disable_progress_bar()
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_suffix(".log").open("a", encoding="utf-8", buffering=1) as log, redirect_stderr(log):
        logging.getLogger("hf_selfprove").addHandler(logging.StreamHandler())
        logging.getLogger("hf_selfprove").setLevel(logging.INFO)
        with tuned_process():
            return _attempt(recipe, path)

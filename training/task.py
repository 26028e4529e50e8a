"""The interface of all long computations: training a link, training a classifier and auditing.

A task owns no loop and no global random state. A process can therefore interleave tasks and resume any of them, and
on a CPU neither changes a result.
"""

from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any, Protocol

from funnel.training.checkpoint import Checkpointer

type ProgressCallback = Callable[[float], None]
type Steps[R] = Generator[float, None, R]  # yields the progress after each step, and returns the result


class Task[R](Protocol):
    @property
    def progress(self) -> float:
        """The completed fraction of the task. It is 1 only after the last step."""

    def step(self) -> None: ...

    def state_dict(self) -> dict[str, Any]:
        """Return the state after the latest step, as tensors and built-in types."""

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Resume from `state`. Call this before the first step."""

    def get_result(self) -> R:
        """Return the result. Call this after the last step."""


def iterate_task[R](task: Task[R], checkpointer: Checkpointer | None = None) -> Steps[R]:
    """Return the steps of `task`, from the checkpoint of `checkpointer` if there is one."""
    if checkpointer and (state := checkpointer.load()):
        task.load_state_dict(state)
    while task.progress < 1:
        task.step()
        if checkpointer:
            checkpointer.save_if_due(task.state_dict)
        yield task.progress
    return task.get_result()


def run_steps[R](steps: Steps[R], on_progress: ProgressCallback | None = None) -> R:
    with closing(steps):
        while True:
            try:
                progress = next(steps)
            except StopIteration as stop:
                result: R = stop.value
                return result
            if on_progress:
                on_progress(progress)


def run_task[R](
    task: Task[R], checkpointer: Checkpointer | None = None, on_progress: ProgressCallback | None = None
) -> R:
    """Run `task` to its end, and return its result."""
    return run_steps(iterate_task(task, checkpointer), on_progress)

"""Shows progress on stderr: as a bar on a terminal, and as plain lines otherwise."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, ProgressColumn, TextColumn, TimeElapsedColumn, TimeRemainingColumn

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def create_progress_bar(last_column: ProgressColumn) -> Progress:
    columns = TextColumn("{task.description}", markup=False), BarColumn(20), TimeElapsedColumn(), last_column
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal, refresh_per_second=2)


@contextmanager
def show_progress(description: str) -> Iterator[Callable[[float], None]]:
    """Show one task's progress during the block, and yield the callback that takes its completed fraction."""
    if not console.is_terminal:
        console.print(description)
    with create_progress_bar(TimeRemainingColumn()) as bar:
        task_id = bar.add_task(description, total=1)
        yield lambda progress: bar.update(task_id, completed=progress)

from types import SimpleNamespace

import pytest
import torch

from funnel.sweep.execution import threads


@pytest.mark.parametrize(("idle_cores", "expected_count"), [(0, 1), (0.5, 1), (1.9, 3), (20, 4)])
def test_threads_follow_the_cores_that_are_idle_or_used_by_this_process(monkeypatch, idle_cores, expected_count):
    clock, counts = SimpleNamespace(now=0.0), []
    clock.monotonic = clock.process_time = lambda: clock.now
    monkeypatch.setattr(threads, "time", clock)
    monkeypatch.setattr(threads.psutil, "cpu_times", lambda: SimpleNamespace(idle=idle_cores * clock.now))
    monkeypatch.setattr(torch, "set_num_threads", counts.append)
    limiter = threads.ThreadLimiter(4)
    clock.now += 2
    limiter.update()
    assert counts == [1, expected_count]

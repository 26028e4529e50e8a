"""The front explorer as a file, in Chromium."""

import random
import tempfile
from pathlib import Path

from explorer_fixtures import SECRETS, drive_explorer, make_explorer_sweep
from fake_sweep import add_trial, make_sweep_state
from hypothesis import given, settings
from hypothesis import strategies as st

from funnel.sweep import api

SELECT_TRIAL_SCRIPT = """([view, secret, maxBits, minSsim]) =>
    selectTrial({view: sweep.views[view], secret: sweep.secrets[secret] ?? null, maxBits, minSsim})?.number ?? null"""


def open_explorer(page, directory):
    api.plot([directory], directory / "explorer.html")
    page.goto((directory / "explorer.html").as_uri())


def test_explorer_works_offline_as_a_file(browser_page, tmp_path, capsys):
    make_explorer_sweep(tmp_path)
    open_explorer(browser_page, tmp_path)
    drive_explorer(browser_page, browser_page, tmp_path, capsys)


@settings(max_examples=10)
@given(seed=st.integers())
def test_explorer_selects_the_trial_that_pick_selects(browser_page, seed):
    rng, threats = random.Random(seed), {"expected": {}, "other": {"channel": "awgn"}}

    def sample_value():
        return rng.randint(1, 9) / 10  # coarse, so that trials tie, and limits fall on the ends of intervals

    with tempfile.TemporaryDirectory() as directory:
        state = make_sweep_state(Path(directory), SECRETS, threats=threats)
        for _ in range(rng.randint(1, 8)):
            add_trial(
                state,
                sample_value(),
                {threat: (sample_value(), sample_value()) for threat in threats},
                full=rng.random() < 0.8,
                conclusive=rng.random() < 0.8,
                test_bits=rng.choice([None, sample_value()]),
                upper_bound=rng.choice([None, 0.91]),
            )
        open_explorer(browser_page, Path(directory))
        for _ in range(25):
            view_index, secret_index = rng.randrange(3), rng.randrange(-1, 2)
            max_bits = rng.choice([None, 2, 0.91, sample_value(), sample_value() + 0.02])
            min_ssim = rng.choice([None, sample_value(), sample_value() - 0.005])
            limit = None if max_bits is None else {(*SECRETS, None)[secret_index]: max_bits}
            try:
                threat = (None, *threats)[view_index]
                expected = api.pick(directory, max_leakage=limit, min_ssim=min_ssim, threat=threat, confirm=False).trial
            except api.FunnelError:
                expected = None
            query = [view_index, secret_index, max_bits, min_ssim]
            assert browser_page.evaluate(SELECT_TRIAL_SCRIPT, query) == expected, query

import pytest
from fake_sweep import make_sweep_state, update_spec
from fake_workers import WORKER, get_true_value, run_fake_workers

from funnel.sweep.analysis.constraints import Constraints
from funnel.sweep.analysis.rows import list_front_rows, list_rows
from funnel.sweep.analysis.selection import select_trial
from funnel.sweep.scheduling.dispatcher import Dispatcher
from funnel.sweep.scheduling.jobs import PretrainJob
from funnel.sweep.scheduling.messages import JobFailure
from funnel.sweep.scheduling.scheduler import JobScheduler
from funnel.sweep.state import paths


def list_replicates(state, number):
    return [t.trial for t in state.trials.values() if t.trial.replicate_of == number]


def test_front_is_replicated_after_the_search_and_stays_the_same(tmp_path):
    run_fake_workers(state := make_sweep_state(tmp_path, trials=12), worker_count=3)
    front = {row.trial for row in list_front_rows(state)}
    update_spec(state, replicates=2)
    assert not JobScheduler(state).is_sweep_finished()
    run_fake_workers(state, worker_count=3)
    assert JobScheduler(state).is_sweep_finished()
    assert 1 < len(front) < state.candidate_count == 12
    assert {row.trial: len(row.replicates.trials) for row in list_front_rows(state)} == dict.fromkeys(front, 2)
    assert len(state.trials) == 12 + 2 * len(front)


def test_replicate_has_its_own_seed_and_its_own_pretraining(tmp_path):
    include = [{"w": 1}, {"model.width": 8}]
    state = make_sweep_state(tmp_path, include=include, search={}, replicates=3)
    pretraining = {job.prefix: job.config.seed for job in run_fake_workers(state) if isinstance(job, PretrainJob)}
    undefended, same_width, other_width = (list_replicates(state, number) for number in range(3))
    assert len({trial.recipe.seed for trial in [state.trials[0].trial, *undefended]}) == 4
    assert [trial.start for trial in same_width] == [paths.get_trial_prefix(trial.number) for trial in undefended]
    assert [pretraining[trial.start] for trial in other_width] == [trial.recipe.seed for trial in undefended]


def test_outlying_seed_is_neither_the_knee_nor_part_of_the_mean(tmp_path):
    state = make_sweep_state(tmp_path, include=[{"w": 1}, {"w": 2}, {"w": 3}], search={})
    points = {0: (0.98, 1.9), 1: (0.95, 0.5), 2: (0.85, 0.45), 3: (0.3, 0.1)}

    def get_value(number, key):
        trial = state.trials[number].trial
        ssim, bits = points[number if trial.is_candidate else trial.replicate_of]
        return ssim if key == "ssim" else bits + (trial.replicate_of == 1) * (0.8 + 0.1 * trial.replicate_index)

    run_fake_workers(state, get_value=get_value)
    assert select_trial(state, Constraints(), None, None).trial == 1
    update_spec(state, replicates=3)
    run_fake_workers(state, get_value=get_value)
    rows = {row.trial: row for row in list_rows(state)}
    assert [number for number, row in rows.items() if row.knee] == [2]
    assert select_trial(state, Constraints(), None, None).trial == 2
    spread = rows[1].replicates.leakage_bits["label"]
    assert (spread.mean, spread.std) == pytest.approx((1.5, 0.1))


def test_replicate_is_picked_only_by_its_number(tmp_path):
    state = make_sweep_state(tmp_path, trials=1, replicates=4)
    run_fake_workers(state)
    assert max(range(5), key=lambda number: get_true_value(number, "ssim")) != 0
    constraints = Constraints(eve_limits={"max_leakage": {None: 2}}, evidence="audited")
    assert [select_trial(state, constraints, number, None).trial for number in (None, 3)] == [0, 3]


def test_sweep_finishes_if_the_replicates_of_the_undefended_link_fail(tmp_path):
    run_fake_workers(state := make_sweep_state(tmp_path, include=[{"w": 1}], search={}))
    update_spec(state, replicates=3)
    dispatcher = Dispatcher(state)
    while job := dispatcher.acquire_job(WORKER):
        dispatcher.release_job(job.output_key, JobFailure("job", "diverged"))
    assert not dispatcher.errors
    assert dispatcher.scheduler.is_sweep_finished()
    assert {trial_state.failure for trial_state in state.trials.values() if trial_state.trial.replicate_of == 1} == {
        "the link that it starts from failed: diverged"
    }

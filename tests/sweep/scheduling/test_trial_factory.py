from fake_sweep import make_sweep_state
from fake_workers import WORKER, acquire_all_jobs, run_fake_workers

from funnel.sweep.scheduling.dispatcher import Dispatcher
from funnel.sweep.scheduling.jobs import ClassifierJob, PretrainJob, TrainJob


def test_each_architecture_is_pretrained_once(tmp_path):
    include = [{"w": 1}, {"model.width": 8}, {"model.width": 8, "w": 2}]
    state = make_sweep_state(tmp_path, include=include, search={})
    (pretrain_job,) = [job for job in run_fake_workers(state, worker_count=5) if isinstance(job, PretrainJob)]
    assert (pretrain_job.config.model.width, pretrain_job.config.training.w) == (8, 0)
    initial_weights_prefixes = [trial_state.trial.start for trial_state in state.trials.values()]
    assert initial_weights_prefixes == [None, "trials/0000", pretrain_job.prefix, pretrain_job.prefix]


def test_included_trials_are_created_before_searched_trials(tmp_path):
    run_fake_workers(state := make_sweep_state(tmp_path, include=[{"w": 1}, {"w": 2}], trials=4))
    origins = [trial_state.trial.origin for trial_state in state.trials.values()]
    assert origins == ["undefended", "include", "include", "search"]


def test_searched_trials_use_the_idle_workers_during_pretraining(tmp_path):
    dispatcher = Dispatcher(make_sweep_state(tmp_path))
    jobs = [dispatcher.acquire_job(WORKER) for _ in range(8)]
    assert list(map(type, jobs)) == [TrainJob, ClassifierJob, *[TrainJob] * 6]


def test_search_waits_for_the_classifier_after_the_maximum_number_of_trials(tmp_path):
    dispatcher = Dispatcher(make_sweep_state(tmp_path))
    dispatcher.trial_factory.max_trials_before_classifiers = 2
    assert list(map(type, acquire_all_jobs(dispatcher))) == [TrainJob, ClassifierJob, TrainJob, TrainJob]


def test_grid_runs_each_distinct_combination_once_and_then_the_sweep_is_finished(tmp_path):
    state = make_sweep_state(tmp_path, sampler="grid", search={"w": [0.1, 1, 1]}, include=[{"w": 0.1}, {"w": 3}])
    run_fake_workers(state)
    assert sorted(trial_state.trial.params["w"] for trial_state in state.trials.values()) == [0, 0.1, 1, 3]
    assert Dispatcher(state).scheduler.is_sweep_finished()

import tempfile
from dataclasses import replace
from pathlib import Path

from fake_sweep import add_audit, add_result, make_sweep_state, update_spec
from fake_workers import acquire_all_jobs, get_true_value, run_fake_workers, write_job_output
from hypothesis import given, settings
from hypothesis import strategies as st

from funnel.audit.settings import Threat
from funnel.sweep.analysis.pareto import find_front
from funnel.sweep.analysis.rows import list_rows
from funnel.sweep.scheduling.dispatcher import Dispatcher
from funnel.sweep.scheduling.jobs import AuditJob, ClassifierJob, PretrainJob, TrainJob
from funnel.sweep.scheduling.scheduler import JobScheduler

THREATS = {"expected": {"eve_snr_db": 15}, "other": {"channel": "awgn"}}


def get_non_dominated_value(number, key):
    """SSIM and leakage both decrease with the trial's number, so every trial is on the front."""
    return 1 - number / 10


@settings(max_examples=5)
@given(st.integers(1, 6), st.integers())
def test_fronts_equal_those_from_a_full_audit_of_every_trial(worker_count, seed):
    with tempfile.TemporaryDirectory() as directory:
        state = make_sweep_state(Path(directory), threats=THREATS, trials=20)
        jobs = run_fake_workers(state, worker_count, seed)
    assert len(state.trials) == 20
    assert len({job.output_key for job in jobs}) == len(jobs)
    for threat, channel in [("expected", "rayleigh"), ("other", "awgn")]:
        rows = list_rows(state, threat)
        true_points = {n: (get_true_value(n, "ssim"), get_true_value(n, channel)) for n in range(20)}
        assert len(rows) == 20
        assert [row.trial for row in rows if row.on_front] == find_front(true_points)
        assert all(row.audit == "full" for row in rows if row.on_front or row.undefended)
        assert any(row.audit == "quick" for row in rows)


def test_new_threat_or_stronger_audit_schedules_only_audits(tmp_path):
    run_fake_workers(state := make_sweep_state(tmp_path, trials=8))
    assert run_fake_workers(state) == []
    for changes in [
        {"threats": state.spec.threats | {"new": Threat(eve_snr_db=30)}},
        {"audit": replace(state.spec.audit, steps=9999)},
    ]:
        update_spec(state, **changes)
        assert {type(job) for job in run_fake_workers(state)} == {AuditJob}
    update_spec(state, audit=replace(state.spec.audit, steps=10))
    assert run_fake_workers(state) == []


def test_dominated_trial_gets_the_full_audit_and_the_confirmation_if_it_is_forced(tmp_path):
    run_fake_workers(state := make_sweep_state(tmp_path, trials=8))
    dominated = next(row.trial for row in list_rows(state) if row.audit == "quick")
    jobs = run_fake_workers(state, forced_audits=[dominated])
    audit = state.spec.audit
    expected_settings = [audit, audit.to_confirmation(1), audit.to_confirmation(2)]
    assert [(job.trial.number, job.settings) for job in jobs] == [(dominated, s) for s in expected_settings]
    assert [job.previous_audit_keys for job in jobs] == [(), (jobs[0].output_key,), (jobs[1].output_key,)]


def test_trial_below_min_ssim_gets_no_full_audit_until_min_ssim_is_lowered(tmp_path):
    state = make_sweep_state(tmp_path, trials=6, min_ssim=0.75)
    run_fake_workers(state, forced_audits=[5], get_value=get_non_dominated_value)
    assert [row.audit for row in list_rows(state)] == ["full", "full", "full", "quick", "quick", "full"]
    assert [row.trial for row in list_rows(state) if row.on_front] == [0, 1, 2, 5]
    update_spec(state, min_ssim=0)
    assert sorted(job.trial.number for job in run_fake_workers(state, get_value=get_non_dominated_value)) == [3, 4]


def test_no_quick_audit_runs_while_every_trial_is_on_the_front(tmp_path):
    state = make_sweep_state(tmp_path, trials=8)
    jobs = run_fake_workers(state, get_value=get_non_dominated_value)
    assert [job.settings for job in jobs if isinstance(job, AuditJob)] == [state.spec.audit] * 8


def test_quick_audit_does_not_start_while_the_full_audit_is_running(tmp_path):
    state = make_sweep_state(tmp_path, include=[{"w": 1}], search={})
    acquire_all_jobs(dispatcher := Dispatcher(state))
    write_job_output(state, ClassifierJob(0, state.spec.audit.classifier_steps))
    add_result(state, 0, 0.9)
    add_result(state, 1, 0.5)
    running_job = dispatcher.scheduler.find_next_job()
    assert (running_job.trial.number, running_job.settings) == (1, state.spec.audit)
    add_audit(state, 0, running_job.wiretaps[0], state.spec.audit, 1.0)
    assert dispatcher.scheduler.find_next_job().settings == state.spec.audit.to_quick()
    assert dispatcher.scheduler.find_next_job([running_job.output_key]) is None


def test_scheduler_writes_nothing_and_creates_no_trial(tmp_path):
    def get_snapshot():
        files = {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in tmp_path.rglob("*")}
        return files, dict(state.trials), set(state.keys)

    state = make_sweep_state(tmp_path, include=[{"w": 1}, {"model.width": 8}], search={})
    snapshot = get_snapshot()
    assert JobScheduler(state).find_next_job() is None
    assert get_snapshot() == snapshot

    acquire_all_jobs(Dispatcher(state))
    scheduler, job_types = JobScheduler(state), set()
    while True:
        snapshot = get_snapshot()
        job_types |= set(map(type, scheduler.iterate_pending_jobs()))
        job = scheduler.find_next_job()
        assert get_snapshot() == snapshot
        if job is None:
            break
        write_job_output(state, job)
    assert job_types == {ClassifierJob, PretrainJob, TrainJob, AuditJob}


def test_threats_share_one_audit_for_each_kind_of_knowledge_and_a_new_one_continues_it(tmp_path):
    state = make_sweep_state(tmp_path, threats=THREATS | {"blind": {"knows_channel": False}}, trials=1)
    knowing, blind = (job for job in run_fake_workers(state, worker_count=1) if isinstance(job, AuditJob))
    assert [[wiretap.knows_channel for wiretap in job.wiretaps] for job in (knowing, blind)] == [[True, True], [False]]
    update_spec(state, threats=state.spec.threats | {"new": Threat(eve_snr_db=30)})
    (job,) = run_fake_workers(state)
    assert (job.wiretaps, set(job.previous_audit_keys)) == ((state.spec.wiretaps["new"],), set(knowing.record_keys))

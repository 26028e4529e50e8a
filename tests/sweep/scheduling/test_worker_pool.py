from fake_sweep import make_sweep_state

from funnel.sweep.scheduling.dispatcher import Dispatcher
from funnel.sweep.scheduling.messages import WorkerIdentity, WorkerReport
from funnel.sweep.scheduling.worker_pool import MAX_STARTUP_FAILURES, WorkerPool
from funnel.sweep.state.logs import read_trial_logs


def make_pool(directory, is_remote=True):
    return WorkerPool(Dispatcher(make_sweep_state(directory)), lambda: 2, is_remote)


def send_report(pool, worker_id, **fields):
    worker = WorkerIdentity(id=worker_id, node=f"node {worker_id}", device_id=worker_id)
    return pool.handle_report(WorkerReport(worker=worker, **fields))


def test_only_a_cluster_gets_more_workers_than_fit(tmp_path):
    pools = make_pool(tmp_path / "local", is_remote=False), make_pool(tmp_path / "cluster")
    assert [sum(pool.add_worker(str(index)) for index in range(9)) for pool in pools] == [2, 4]


def test_sweep_halts_only_when_every_slot_has_a_faulty_worker(tmp_path):
    pool = make_pool(tmp_path)
    assert all(map(pool.add_worker, "ab"))
    assert send_report(pool, "a", fault="no credentials") == []
    assert len(send_report(pool, "a", free_slot_count=1)) == 1
    send_report(pool, "b", fault="no GPU")
    assert not pool.dispatcher.is_halted
    send_report(pool, "a", fault="no credentials")
    assert pool.dispatcher.errors == ["node a cannot run jobs: no credentials\nnode b cannot run jobs: no GPU"]


def test_idle_worker_of_a_cluster_exits(tmp_path, monkeypatch):
    pool = make_pool(tmp_path)
    pool.add_worker("a")
    assert send_report(pool, "a") == []
    monkeypatch.setattr("funnel.sweep.scheduling.worker_pool.IDLE_TIMEOUT_SECONDS", 0)
    assert send_report(pool, "a") is None


def test_jobs_that_crash_twice_are_logged_and_reissued_with_fewer_neighbors(tmp_path):
    pool = make_pool(tmp_path)
    assert all(map(pool.add_worker, "bc"))
    for _ in range(2):
        pool.add_worker("a")
        jobs = send_report(pool, "a", free_slot_count=2)
        pool.remove_worker("a", "Traceback\nSegmentation fault")
    assert [send_report(pool, worker_id, free_slot_count=2) for worker_id in "bc"] == [[job] for job in jobs]
    assert "Segmentation fault" in read_trial_logs(pool.dispatcher.state.storage, jobs[0].trial)


def test_workers_that_cannot_start_halt_the_sweep(tmp_path):
    pool = make_pool(tmp_path)
    for _ in range(MAX_STARTUP_FAILURES):
        assert pool.add_worker("a")
        pool.remove_worker("a", "Traceback\nModuleNotFoundError: No module named 'funnel'\n")
    assert pool.dispatcher.errors == ["the workers cannot start: ModuleNotFoundError: No module named 'funnel'"]

from distributed import LocalCluster

from stimloop import Study
from stimloop.simulate.simulation import simulate


def test_a_cluster_gives_the_results_of_joblib(examples):
    study, options = (
        Study.load(examples / "cortex/study.toml"),
        {"runs": 3, "trials": 16, "seed": 5, "jobs": 1},
    )
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0", "dashboard": False},
    }
    with LocalCluster(n_workers=1, threads_per_worker=2, **loopback) as cluster:
        there = simulate(study, None, dask=cluster.scheduler_address, **options)
        assert cluster.scheduler.n_tasks == 3
    assert there == simulate(study, None, **options)

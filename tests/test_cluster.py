"""Jobs on a Dask cluster on loopback give the local results, also when a worker dies."""

import os
import signal

import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, WorkerPlugin

import mssr_stats as ms
from mssr_stats.cli import main

FAITHFUL = ms.datasets.load("faithful")


@pytest.fixture(scope="module")
def client():
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_port": 0}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        Client(cluster) as client,
    ):
        yield client


def tasks_run(client):
    return client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)


def grid():
    return ms.select_mixture("~ .", FAITHFUL).table


def bootstrap():
    fit = ms.MixtureModel(2).fit(FAITHFUL)
    return fit.tidy(fit.bootstrap(999))


def study():
    return ms.criterion_study(
        ms.MixtureModel(2).fit(FAITHFUL), [100], 6, n_components=range(1, 4)
    ).table


def variogram_models():
    return ms.variogram("log(zinc) ~ 1", ms.datasets.load("meuse")).select().table


def pixel_tiles():
    background = ms.video.fit_background(ms.datasets.road_scene(12, shake=0).frames)
    return pd.DataFrame(background.image.reshape(-1, 3))


def video_windows():
    frames = ms.datasets.road_scene(420, (40, 56), speed=(1, 2), shake=0, colour=False).frames
    return pd.DataFrame(np.count_nonzero(ms.video.segment(frames), axis=1))


@pytest.mark.parametrize(
    "job", [grid, bootstrap, study, variogram_models, pixel_tiles, video_windows]
)
def test_results_equal_the_local_ones(client, job):
    local, before = job(), tasks_run(client)
    with joblib.parallel_config(backend="dask"):
        spread = job()
    assert tasks_run(client) > before
    pd.testing.assert_frame_equal(spread, local, check_exact=True)


def test_the_command_line_takes_a_scheduler(client, capsys):
    main(["select", "iris"])
    local, before = capsys.readouterr().out, tasks_run(client)
    assert main(["select", "iris", "--scheduler", client.scheduler.address]) == 0
    assert capsys.readouterr().out == local and tasks_run(client) > before


def test_a_worker_may_die_in_mid_run(client):
    doomed = next(iter(client.run(os.getpid).values()))

    class DieInSecondTask(WorkerPlugin):
        started = 0

        def transition(self, key, start, finish, **_):
            self.started += finish == "executing"
            if self.started == 2 and os.getpid() == doomed:
                os.kill(doomed, signal.SIGKILL)

    client.register_plugin(DieInSecondTask())
    with joblib.parallel_config(backend="dask"):
        spread = grid()
    assert doomed not in client.run(os.getpid).values()
    pd.testing.assert_frame_equal(spread, grid(), check_exact=True)

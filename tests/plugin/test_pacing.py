import os
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs CPU affinity")

NOTES_WORKERS = """
import os

def pytest_runtest_call(item):
    if 'PYTEST_XDIST_WORKER' not in os.environ:
        return
    with open("workers.log", "a") as log:
        log.write(f"{os.environ['PYTEST_XDIST_WORKER']} {os.nice(0)}\\n")
"""


def on_one_core(rm, *args):
    """Each test's worker and its priority, with three workers."""
    rm.write("conftest.py", NOTES_WORKERS)
    core = {min(os.sched_getaffinity(0))}
    with rm.start(*args, "-n3", preexec_fn=lambda: os.sched_setaffinity(0, core)) as process:
        output, _ = process.communicate(timeout=120)
    assert (process.returncode, "Traceback" in output) == (0, False), output
    ran = [line.split() for line in (rm.path / "workers.log").read_text().splitlines()]
    return [(worker, int(nice) - os.nice(0)) for worker, nice in ran]


def test_workers_beyond_the_cores_give_way_and_every_cell_is_still_run(rm, bench, perfect):
    ran = on_one_core(rm, perfect, bench(20), "--rm-gate=rmbench.valid_samples==20")
    assert len(ran) == 180
    assert set(ran) == {("gw0", 0), ("gw1", 10), ("gw2", 10)}
    # xdist deals out a quarter of the tests at the start, and the others take no more.
    assert sum(worker == "gw0" for worker, _ in ran) >= 0.75 * 180


def test_a_test_of_your_own_keeps_every_worker_as_it_is(rm, bench, perfect):
    rm.write("test_own.py", "def test_own(): pass\n")
    ran = on_one_core(rm, perfect, bench(20))
    assert set(ran) == {("gw0", 0), ("gw1", 0), ("gw2", 0)}
    assert sum(worker == "gw0" for worker, _ in ran) < 0.75 * 180

import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from saturate.lower.runtime.python.executable import Executable
from tests.lower.runtime.handwritten import census, take_census


@pytest.mark.parametrize("threads", [1, 2, 3, 7, 33])
def test_each_task_runs_once_on_a_thread_of_the_dispatch(threads):
    fn = Executable(census(threads))
    for tasks in [0, 1, 2, 3, 32, 255, 513, 100_003] * 3:
        assert (take_census(fn, tasks) < threads).all()


def test_dispatches_of_different_widths_do_not_share_workers():
    wide, narrow = Executable(census(6, work=300)), Executable(census(2, work=300))
    for _ in range(500):
        assert take_census(wide, 12).max() < 6 and take_census(narrow, 12).max() < 2


def joined_by_the_worker(fn):
    return next(by for by in (take_census(fn, 64) for _ in range(500)) if by.any())


def test_a_thread_takes_a_contiguous_range_and_steals_from_the_end():
    fn = Executable(census(2, work=100_000))
    for _ in range(5):
        time.sleep(0.002)  # the worker falls asleep
        by = joined_by_the_worker(fn)
        assert (np.diff(by[:32]) >= 0).all() and (np.diff(by[32:]) <= 0).all()


def test_callers_may_be_concurrent():
    fn = Executable(census(3, work=100))
    with ThreadPoolExecutor(4) as pool:
        assert max(pool.map(lambda tasks: take_census(fn, tasks).max(), range(1, 1000))) < 3


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_workers_of_its_own():
    fn = Executable(census(2, work=100_000))
    with ThreadPoolExecutor(1) as pool:
        busy = pool.map(lambda _: take_census(fn, 64), range(30))
        for _ in range(5):
            if not (child := os.fork()):
                try:
                    os._exit(int(joined_by_the_worker(fn).max()) - 1)
                finally:
                    os._exit(1)
            assert os.waitpid(child, 0)[1] == 0
        assert len(list(busy)) == 30

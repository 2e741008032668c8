"""Checks programs in worker processes, so that a crash or a hang is one more failure."""

import faulthandler
import gc
import multiprocessing
import multiprocessing.connection
import signal
import textwrap
import time
import traceback
from typing import NamedTuple

from tests.campaign.checking import failure, shrunk
from tests.campaign.generator import generate

PATIENCE = 120  # CPU-seconds, after which SIGPROF ends a worker


class Outcome(NamedTuple):
    seed: int
    report: str  # empty if all agreed
    seconds: float


def _report(case, problem):
    return f"{textwrap.indent(problem.strip(), '# ')}\n{case.repro()}"


def examine(seed):
    """What is wrong with the program of this seed, if anything."""
    case = generate(seed)
    if not (error := failure(case)):
        return ""
    case, error = shrunk(case, error)
    frames = traceback.extract_tb(error.__traceback__)[-3:]
    where = "".join(f"{f.filename}:{f.lineno}\n" for f in frames)
    problem = f"{type(error).__name__}: {error}"[:600]
    return _report(case, problem if isinstance(error, AssertionError) else where + problem)


def _work(examine, seeds, pipe):
    faulthandler.enable()
    for count, seed in enumerate(seeds):
        signal.setitimer(signal.ITIMER_PROF, PATIENCE)
        start = time.process_time()
        pipe.send(Outcome(seed, examine(seed), time.process_time() - start))
        if count == 2:
            gc.freeze()  # the compiler's modules are loaded by now, and need not be scanned again


def campaign(seeds, jobs=1, examine=examine):
    """Yields the Outcome of each of a range of seeds."""
    context, workers = multiprocessing.get_context("spawn"), {}

    def start(share):
        if share:
            reader, writer = context.Pipe(duplex=False)
            process = context.Process(target=_work, args=(examine, share, writer), daemon=True)
            process.start()
            writer.close()
            workers[reader] = process, share

    for job in range(jobs):
        start(seeds[job::jobs])
    while workers:
        for reader in multiprocessing.connection.wait(list(workers)):
            process, left = workers.pop(reader)
            try:
                yield reader.recv()
                workers[reader] = process, left[1:]
            except EOFError:
                reader.close()
                process.join()
                if left:
                    code = process.exitcode
                    how = signal.Signals(-code).name if code < 0 else f"status {code}"
                    problem = f"The worker ended with {how}."
                    yield Outcome(left[0], _report(generate(left[0]), problem), 0.0)
                    start(left[1:])

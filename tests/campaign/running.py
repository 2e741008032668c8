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

from tests.campaign.checking import check
from tests.campaign.generator import generate
from tests.campaign.shrinking import shrunk
from tests.campaign.themes import USUAL

PATIENCE = 120  # CPU-seconds, after which SIGPROF ends a worker


class Outcome(NamedTuple):
    seed: int
    verdict: str  # "compiled" if compiled code made some call alone, "fell back" or "failed"
    report: str = ""
    seconds: float = 0.0
    calls: tuple = ()  # for each, whether compiled code made it alone


def _report(case, problem):
    return f"{textwrap.indent(problem.strip(), '# ')}\n{case.repro()}"


def examine(seed, themes=USUAL):
    case = generate(seed, themes)
    try:
        calls = tuple(check(case))
        return Outcome(seed, "compiled" if any(calls) else "fell back", calls=calls)
    except Exception as found:
        error = found
    case, error = shrunk(case, error)
    raised = error.__cause__ if isinstance(error, AssertionError) else error
    frames = traceback.extract_tb(raised.__traceback__)[-3:] if raised else []
    where = "".join(f"{f.filename}:{f.lineno}\n" for f in frames)
    problem = f"{type(error).__name__}: {error}"[:600]
    return Outcome(seed, "failed", _report(case, where + problem))


def _work(examine, seeds, themes, pipe):
    faulthandler.enable()
    for count, seed in enumerate(seeds):
        signal.setitimer(signal.ITIMER_PROF, PATIENCE)
        start = time.process_time()
        pipe.send(examine(seed, themes)._replace(seconds=time.process_time() - start))
        if count == 2:
            gc.freeze()  # the compiler's modules are loaded by now, and need not be scanned again


def campaign(seeds, jobs=1, themes=USUAL, examine=examine):
    """Yields the Outcome of each of a range of seeds."""
    context, workers = multiprocessing.get_context("spawn"), {}

    def start(share):
        if share:
            reader, writer = context.Pipe(duplex=False)
            process = context.Process(
                target=_work, args=(examine, share, themes, writer), daemon=True
            )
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
                    yield Outcome(left[0], "failed", _report(generate(left[0], themes), problem))
                    start(left[1:])

"""partial_fit and bare inference under the same conditions, on a host whose speed drifts.

All contestants start together, but only one runs at a time: the others are stopped by signal, and
the cores change hands four times a second. A contestant's time is the sum of its turns.
"""

import contextlib
import functools
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor, wait

import speed_daemon
import speed_peers

TURN_SECONDS = 0.25
held = {}  # in a bare contestant's process: its feeds and its runtimes


def send(number, processes):
    """`processes` is read lazily, so a daemon is stopped before its workers are listed."""
    for pid in processes():
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def race(contestants):
    """The seconds of each {name: (a function that lists its processes, its work)}."""
    spent = dict.fromkeys(contestants, 0.0)
    with ThreadPoolExecutor(len(contestants)) as threads, contextlib.ExitStack() as at_end:
        for processes, _ in contestants.values():
            at_end.callback(send, signal.SIGCONT, processes)
            send(signal.SIGSTOP, processes)
        running = {name: threads.submit(work) for name, (_, work) in contestants.items()}
        while running:
            for name, future in list(running.items()):
                processes = contestants[name][0]
                start = time.perf_counter()
                send(signal.SIGCONT, processes)
                finished = wait([future], TURN_SECONDS).done
                send(signal.SIGSTOP, processes)
                spent[name] += time.perf_counter() - start
                if finished:
                    running.pop(name).result()
    return spent


def hold_feeds(inputs):
    held["feeds"] = inputs.split().feeds()
    return os.getpid()


def run_bare(model, count, cores):
    if "sessions" not in held:
        held["sessions"] = speed_peers.load_sessions(model, count, cores)
    speed_peers.run_sessions(held["sessions"], held["feeds"])


def bare_contestant(stack, inputs, count, cores=speed_peers.CORES):
    pool = stack.enter_context(speed_peers.own_process())
    pid = pool.submit(hold_feeds, inputs).result()
    return lambda: [pid], lambda: pool.submit(run_bare, inputs.case.model, count, cores).result()


def processes_of(daemon):
    yield daemon.process.pid
    yield from daemon.worker_pids()


def fit_contestant(daemon, inputs):
    calibration = daemon.calibrate(inputs.case.model)
    work = functools.partial(daemon.fit, calibration, daemon.upload_dataset(inputs.arrays()))
    return functools.partial(processes_of, daemon), work


def fit_in_turns(inputs):
    found = {}
    with contextlib.ExitStack() as stack:
        daemon = stack.enter_context(speed_daemon.connected())
        bare = {count: bare_contestant(stack, inputs, count) for count in {1, speed_peers.CORES}}
        for state in ("in turns", "in turns, warm"):
            spent = race(bare | {"fit": fit_contestant(daemon, inputs)})
            found[f"fit {state}"] = spent.pop("fit")
            found[f"bare {state}"] = min(spent.values())
    return found


def threads_in_turns(inputs):
    contestants = {}
    with contextlib.ExitStack() as stack:
        for name, count in (("one thread", 1), ("all threads", speed_peers.CORES)):
            daemon = stack.enter_context(speed_daemon.connected("--workers", count))
            contestants[f"fit in turns, {name}"] = fit_contestant(daemon, inputs)
            contestants[f"bare in turns, {name}"] = bare_contestant(stack, inputs, count, count)
        return race(contestants)


TRIALS = {"fit in turns": fit_in_turns, "threads in turns": threads_in_turns}

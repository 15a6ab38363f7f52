"""kill -9 of the daemon or its workers at seeded random moments. `make test-kills` does 200."""

import os
import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from control import assert_sound, signal_workers
from workflow import Workflow

KILLS = int(os.environ.get("KILLS", "6"))
SEED = int(os.environ.get("SEED", "1"))
SAMPLES = 600
FLAGS = ("--checkpoint-interval", "0.01", "--max-attempts", "1000")


def only_lost_connections(problem):
    assert problem is None
    time.sleep(0.02)


class Killer:
    """Strikes a random time after a random request, so kills spread over the work at any speed."""

    def __init__(self, daemon, pool, request_seconds):
        self.daemon, self.pool, self.request_seconds = daemon, pool, request_seconds
        self.rng = random.Random(SEED)
        self.killed = Counter()
        self.last = pool.submit(lambda: None)

    def on_send(self):
        if self.last.done() and self.killed.total() < KILLS and self.rng.random() < 0.4:
            self.last.result()
            delay = self.rng.uniform(0, 3 * self.request_seconds)
            self.last = self.pool.submit(self.strike, delay, self.rng.random() < 0.5)

    def strike(self, delay, at_workers):
        time.sleep(delay)
        if at_workers and self.daemon.worker_pids():
            signal_workers(self.daemon, signal.SIGKILL)
            self.killed["workers"] += 1
        else:
            self.daemon.restart(kill=True)
            self.killed["daemon"] += 1


def test_random_kills_change_nothing(start_daemon):
    sent = []
    calm = Workflow(
        start_daemon(*FLAGS), "calm", pytest.fail, lambda: sent.append(time.monotonic())
    )
    expected = calm.run_mixed(SAMPLES)
    daemon = start_daemon(*FLAGS)
    rounds = []
    with ThreadPoolExecutor(1) as pool:
        killer = Killer(daemon, pool, min((sent[-1] - sent[0]) / len(sent), 0.3))
        while killer.killed.total() < KILLS:
            name = f"round{len(rounds)}"
            rounds.append(Workflow(daemon, name, only_lost_connections, killer.on_send))
            assert rounds[-1].run_mixed(SAMPLES) == expected, f"seed {SEED}"
        killer.last.result()
    for workflow in rounds:
        workflow.assert_promises_kept()
    assert daemon.stop() == 0
    assert_sound(daemon.data_dir)
    print(f"\nseed {SEED}: {dict(killer.killed)} kills in {len(rounds)} rounds")

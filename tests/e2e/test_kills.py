"""kill -9 of the daemon or its workers at seeded random moments. `make test-kills` does 200."""

import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor

from control import assert_sound, signal_workers
from workflow import Workflow

KILLS = int(os.environ.get("KILLS", "6"))
SEED = int(os.environ.get("SEED", "1"))
SAMPLES = 1500
FLAGS = ("--checkpoint-interval", "0.01", "--max-attempts", "1000")


def only_lost_connections(problem):
    assert problem is None
    time.sleep(0.02)


def test_random_kills_change_nothing(start_daemon):
    started = time.monotonic()
    expected = Workflow(start_daemon(*FLAGS), "calm", only_lost_connections).run_mixed(SAMPLES)
    longest_pause = min(time.monotonic() - started, 10) / 5
    daemon = start_daemon(*FLAGS)
    killed = {"daemon": 0, "workers": 0}
    rng = random.Random(SEED)

    def kill_at_random():
        for _ in range(KILLS):
            time.sleep(rng.uniform(0, longest_pause))
            victim = "workers" if rng.random() < 0.5 and daemon.worker_pids() else "daemon"
            if victim == "workers":
                signal_workers(daemon, signal.SIGKILL)
            else:
                daemon.restart(kill=True)
            killed[victim] += 1

    rounds = []
    with ThreadPoolExecutor(1) as pool:
        killer = pool.submit(kill_at_random)
        while not killer.done():
            rounds.append(Workflow(daemon, f"round{len(rounds)}", only_lost_connections))
            assert rounds[-1].run_mixed(SAMPLES) == expected, f"seed {SEED}"
        killer.result()
    for workflow in rounds:
        workflow.assert_promises_kept()
    assert daemon.stop() == 0
    assert_sound(daemon.data_dir)
    print(f"\nseed {SEED}: {killed} kills in {len(rounds)} rounds")

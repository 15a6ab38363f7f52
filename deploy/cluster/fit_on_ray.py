#!/usr/bin/env python3
"""Calibrates a model on many shards of data with a Ray cluster, and merges the results in a daemon.

Each shard is one Ray task that runs `calibd fit`; Ray places the tasks and retries those that it
loses. Every node needs calibd and must see the shards at the same paths. The calibration's id is
the only thing printed on standard output.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import calibd
import ray


class ShardRefused(Exception):
    """calibd named a fault in the model, the shard or the options, so a retry is of no use."""


@dataclass(frozen=True)
class FitCommand:
    program: str
    options: str
    threads: int


def fit_shard(command: FitCommand, model: bytes, shard: str) -> bytes:
    """Runs on a Ray worker, and returns the shard's statistics."""
    with tempfile.TemporaryDirectory(prefix="calibd-ray-") as folder:
        model_path, statistics_path = Path(folder, "model"), Path(folder, "statistics")
        model_path.write_bytes(model)
        arguments = ["fit", str(model_path), shard, "-o", str(statistics_path)]
        arguments += ["--fit", command.options, "--threads", str(command.threads)]
        try:
            done = subprocess.run(
                [command.program, *arguments], capture_output=True, text=True, check=False
            )
        except FileNotFoundError:
            raise ShardRefused(
                f"a node has no {command.program}; install it or use --calibd"
            ) from None
        if done.returncode < 0 or done.stderr.startswith("calibd: worker_crashed"):
            raise ChildProcessError(f"calibd was killed or crashed on {shard}")
        if done.returncode != 0:
            raise ShardRefused(done.stderr.strip())
        print(done.stderr, end="", file=sys.stderr)
        return statistics_path.read_bytes()


def json_object(argument: str) -> dict[str, Any]:
    try:
        value = json.loads(Path(argument[1:]).read_text() if argument[:1] == "@" else argument)
    except (OSError, ValueError) as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    if not isinstance(value, dict):
        raise argparse.ArgumentTypeError("must be a JSON object")
    return value


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", type=Path, help="an .onnx file, or a folder or archive that holds one")
    add("shards", type=Path, nargs="+", help="data files or folders, one task each")
    add("--fit", type=json_object, default={}, help="fit options for each shard: JSON or @FILE")
    add("--calibration", help="add to this calibration instead of making one")
    add("--url", help="the daemon (default: $CALIBD_URL, else this machine's)")
    add("--ca-file", help="the authority that signed the daemon's certificate")
    add("--address", default="auto", help="the Ray cluster (default: the one that is running)")
    add("--calibd", default="calibd", help="the program's path on the nodes")
    add("--threads", type=int, default=1, help="cores for each task (default: 1)")
    add("--retries", type=int, default=3, help="attempts after a lost worker (default: 3)")
    return parser.parse_args()


def start_tasks(arguments: argparse.Namespace, model: bytes) -> list[Any]:
    ray.init(address=arguments.address, logging_level="warning")
    command = FitCommand(arguments.calibd, json.dumps(arguments.fit), arguments.threads)
    task = ray.remote(
        num_cpus=arguments.threads,
        max_retries=arguments.retries,
        retry_exceptions=[ChildProcessError],
    )(fit_shard)
    shared_model = ray.put(model)
    return [task.remote(command, shared_model, str(shard.absolute())) for shard in arguments.shards]


def merge_all(calibration: calibd.Calibration, shards: list[Path], tasks: list[Any]) -> int:
    """Merges in the order given, which the moving averages depend on. Returns how many failed."""
    failures = 0
    for number, (shard, task) in enumerate(zip(shards, tasks, strict=True), 1):
        try:
            addition = calibration.merge(ray.get(task))
            outcome = (
                f"{addition['samples']} samples so far" if addition["counted"] else "not counted"
            )
        except ray.exceptions.RayError as error:
            failures += 1
            outcome = f"failed: {getattr(error, 'cause', error)}"
        except calibd.CalibdError as error:
            if error.code != "shard_already_counted":
                raise
            outcome = "already counted"
        print(f"[{number}/{len(shards)}] {shard}: {outcome}", file=sys.stderr)
    return failures


def run(arguments: argparse.Namespace) -> None:
    client = calibd.Client(arguments.url, ca_file=arguments.ca_file, progress=False)
    with calibd.pack_model(arguments.model) as upload:
        model = upload.read()
    if arguments.calibration:
        calibration = client.calibration(arguments.calibration)
    else:
        calibration = client.create_calibration(model)
    print(calibration.id, flush=True)
    # Ray prints its workers' messages to standard output.
    with redirect_stdout(sys.stderr):
        failures = merge_all(calibration, arguments.shards, start_tasks(arguments, model))
    if failures:
        sys.exit(
            f"{failures} of {len(arguments.shards)} shards failed; the rest are merged. "
            f"Run those again with --calibration {calibration.id}"
        )


if __name__ == "__main__":
    try:
        run(parse_arguments())
    except (calibd.CalibdError, OSError, ValueError) as failure:
        sys.exit(f"fit_on_ray: {failure}")

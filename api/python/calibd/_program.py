"""The daemon's program, which the wheel holds, and a private daemon for this process."""

import atexit
import importlib.util
import json
import os
import shutil
import ssl
import subprocess
import sys
import threading
from pathlib import Path

from calibd._errors import CalibdError

BUNDLED = Path(__file__).parent / "bin" / "calibd"


def find_program() -> str | None:
    return str(BUNDLED) if BUNDLED.exists() else shutil.which("calibd")


def _environment() -> dict[str, str]:
    """The wheel's program has no runtime or certificates of its own, and takes this Python's."""
    if not BUNDLED.exists():
        return dict(os.environ)
    package = importlib.util.find_spec("onnxruntime")
    folders = (package.submodule_search_locations if package else None) or ()
    runtimes = (each for f in folders for each in Path(f).glob("capi/libonnxruntime.so.*"))
    defaults = {
        "CALIBD_RUNTIME": next(runtimes, None),
        "SSL_CERT_FILE": ssl.get_default_verify_paths().cafile,
    }
    return os.environ | {
        name: str(value) for name, value in defaults.items() if value and not os.environ.get(name)
    }


def fetch_model(name: str, file_name: str | None) -> tuple[Path, str]:
    """Has the program find a model, on the hub or here. Returns its folder and its name in that."""
    program = find_program()
    if not program:
        detail = f"{name} is fetched by the calibd program; install the wheel, or put it on PATH"
        raise CalibdError("program_missing", detail)
    command = [program, "fetch", name, *filter(None, [file_name])]
    done = subprocess.run(command, stdout=subprocess.PIPE, env=_environment(), check=False)
    if not done.stdout:
        raise CalibdError("program_missing", f"{program} could not fetch {name}; is it up to date?")
    answer = json.loads(done.stdout)
    if "error" in answer:
        raise CalibdError(answer["error"]["code"], answer["error"]["detail"])
    return Path(answer["folder"]), answer["model"]


def main() -> None:
    """The wheel's `calibd` command."""
    os.execve(BUNDLED, ["calibd", *sys.argv[1:]], _environment())


class PrivateDaemon:
    """Ends and removes its files when its standard input closes, even if Python was killed."""

    _lock = threading.Lock()
    _shared: "PrivateDaemon | None" = None

    def __init__(self, program: str) -> None:
        self._owner = os.getpid()
        # A session of its own keeps a Ctrl-C that Python survives from ending it.
        self._process = subprocess.Popen(
            [program, "private"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=_environment(),
            text=True,
            start_new_session=True,
        )
        atexit.register(self._stop)
        assert self._process.stdout
        with self._process.stdout as output:
            self.url, _, self.token = output.readline().strip().partition(" ")
        if not self.token:
            detail = f"{program} could not start a private daemon; its reason is on standard error"
            raise CalibdError("unreachable", detail)

    @classmethod
    def shared(cls, program: str) -> "PrivateDaemon":
        with cls._lock:
            if cls._shared is None or cls._shared._has_ended():
                cls._shared = cls(program)
            return cls._shared

    def _has_ended(self) -> bool:
        return os.getpid() == self._owner and self._process.poll() is not None

    def _stop(self) -> None:
        """Forked children hold the pipe too, so closing it would not be enough."""
        if os.getpid() == self._owner:
            with self._process:
                self._process.terminate()

"""Processes, ports and waiting."""

import json
import os
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
DEPLOY = PROJECT / "deploy"

# Below the kernel's ephemeral range, so that no outgoing connection takes a port before its server does.
_ports = iter(range(20000 + os.getpid() % 100 * 100, 32000))
_without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_address():
    for port in _ports:
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return f"127.0.0.1:{port}"
    raise RuntimeError("no free port")


def get(url):
    with _without_proxy.open(url, timeout=10) as response:
        return response.read().decode()


def get_json(url):
    return json.loads(get(url))


def eventually(check, timeout=30):
    """Returns what `check` returns once it stops failing, or raises its last failure."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            return check()
        except (AssertionError, OSError):
            if time.monotonic() > deadline:
                raise
        time.sleep(0.1)


def wait_for(find, timeout=30):
    """Returns the first true value that `find` gives."""

    def check():
        found = find()
        assert found, f"nothing found in {timeout} s"
        return found

    return eventually(check, timeout)


def run(*command, code=0, timeout=120, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, stdin=subprocess.DEVNULL, **options)
    assert done.returncode == code, f"{command} exited with {done.returncode}:\n{done.stdout}\n{done.stderr}"
    return done


def stop(process):
    process.terminate()
    assert process.wait(timeout=30) == 0


class Processes:
    """The background processes of one test, each with a log."""

    def __init__(self, folder):
        self.folder = folder
        self.logs = {}

    def start(self, name, *command, env=None, stdin=subprocess.DEVNULL, **options):
        log = self.folder / f"{len(self.logs)}-{name}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                command,
                env=env or {"PATH": os.environ["PATH"]},
                stdin=stdin,
                stdout=output,
                stderr=output,
                **options,
            )
        self.logs[process] = log
        return process

    def kill_all(self):
        for process, log in self.logs.items():
            process.kill()
            process.wait()
            print(f"--- {log}", *log.read_text().splitlines()[-15:], sep="\n")


class Tailspan:
    """The binary under test, with a home of its own and none of the caller's settings."""

    def __init__(self, binary, processes):
        self.processes = processes
        self.home = processes.folder / "home"
        self.binary = self.home / ".cargo/bin/tailspan"
        self.binary.parent.mkdir(parents=True)
        self.binary.symlink_to(binary)
        self.env = {"HOME": str(self.home), "PATH": f"{self.binary.parent}:{os.environ['PATH']}"}

    def run(self, *arguments, **options):
        return run(self.binary, *arguments, env=self.env, **options)

    def watch(self, path, *arguments, state="state", listen=None):
        """Starts the daemon, and returns once it is ready."""
        listen = listen or free_address()
        command = ["watch", path, "--state-dir", self.home / state, "--listen", listen, *arguments]
        process = self.processes.start("tailspan", self.binary, *command, env=self.env)
        eventually(lambda: get(f"http://{listen}/readyz"))
        return process


def processor_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def metric(address, name):
    """The sum of a metric's series on a daemon."""
    samples = (line.rpartition(" ") for line in get(f"http://{address}/metrics").splitlines())
    return sum(float(value) for series, _, value in samples if series.partition("{")[0] == name)

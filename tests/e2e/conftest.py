from pathlib import Path

import pytest

import record
import scenarios
from harness import Processes, Tailspan
from servers import Alertmanager, Jaeger, Receiver


def pytest_addoption(parser):
    parser.addoption("--tailspan", type=Path, required=True, help="the binary to test")


@pytest.fixture
def processes(tmp_path):
    processes = Processes(tmp_path)
    yield processes
    processes.kill_all()


@pytest.fixture
def tailspan(request, processes):
    return Tailspan(request.config.getoption("--tailspan"), processes)


@pytest.fixture
def streams(tmp_path):
    (tmp_path / "streams").mkdir()
    return tmp_path / "streams"


@pytest.fixture
def jaeger(processes):
    return Jaeger(processes).start()


@pytest.fixture
def jaeger_on_badger(processes):
    return Jaeger(processes, on_badger=True).start()


@pytest.fixture
def webhook():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def alertmanager(processes):
    with Receiver() as receiver:
        yield Alertmanager(processes, receiver)


@pytest.fixture
def scripted_model(tmp_path, monkeypatch):
    """Starts the rig's model for a scenario. Its `env` is all that Claude Code may see."""
    project, work, started = tmp_path / "project", tmp_path / "claude", []
    monkeypatch.setattr(scenarios, "DEMO", str(project))
    record.write_tree(project, scenarios.PROJECT)
    work.mkdir()

    def start(name):
        started.append(record.Recorder(name, work, verbose=True))
        return started[-1]

    yield start
    for recorder in started:
        recorder.mock.close()

import os
import signal

import pytest
from click.testing import CliRunner

import memplan
from memplan_cli.main import main

os.environ["MEMPLAN_TRACEBACK"] = "1"  # or a crash would pass for an orderly refusal
for _name in ("GITHUB_BASE_REF", "CI_MERGE_REQUEST_TARGET_BRANCH_NAME"):  # or `check` would look for our own base
    os.environ.pop(_name, None)


@pytest.fixture
def cli():
    """Runs the command in this process. A traceback fails the test."""

    def run(*arguments, stdin=None):
        return CliRunner().invoke(main, list(map(str, arguments)), input=stdin, catch_exceptions=False)

    return run


@pytest.fixture
def interruptible():
    """A job that a shell starts in the background inherits an ignored SIGINT."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def pytest_addoption(parser):
    choices = ("cpu", "cuda", "host-cuda")
    parser.addoption("--device", choices=choices, default="cpu", help="host-cuda is real CuPy on a simulated GPU")


@pytest.fixture
def chosen_device(request):
    if fixture := {"cuda": "cupy", "host-cuda": "host_cuda"}.get(request.config.getoption("--device")):
        request.getfixturevalue(fixture)


@pytest.fixture
def cupy(monkeypatch):
    """The arena's tests on a real GPU."""
    from memplan.arena.devices import require_cupy

    monkeypatch.setattr("arena_plans.DEVICE", "cuda")
    try:
        return require_cupy()
    except memplan.InputError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def host_kernels(tmp_path_factory):
    from host_cuda import built_for_host
    from memplan.arena.patterns import kernel_source

    return built_for_host(kernel_source(), tmp_path_factory.mktemp("kernels"))


@pytest.fixture
def host_cuda(monkeypatch, host_kernels):
    import cupy

    from host_cuda import HostCuda

    host = HostCuda()
    host.install(monkeypatch, host_kernels)
    monkeypatch.setattr("arena_plans.DEVICE", "cuda")
    with cupy.cuda.using_allocator(host.allocate):
        yield host

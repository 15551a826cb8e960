import functools
import subprocess
import sys

import pytest

from tcbench.core import implementation

_DETECTION_SCRIPT = """
from tcbench.cuda.driver import NoGpu, open_gpu
try:
    open_gpu(0)
except NoGpu as reason:
    print(reason)
"""


@functools.cache
def _get_no_gpu_reason():
    """Runs in another process, so that a CPU-only test run creates no CUDA context."""
    return subprocess.run(
        [sys.executable, "-c", _DETECTION_SCRIPT], stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and _get_no_gpu_reason():
        pytest.skip(_get_no_gpu_reason().strip())


@pytest.fixture(autouse=True)
def _restore_registry():
    import tcbench.catalog  # noqa: F401  (registers the built-in implementations)

    before = {family: dict(known) for family, known in implementation.registry.items()}
    yield
    implementation.registry.clear()
    implementation.registry.update(before)

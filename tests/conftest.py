import os
import tempfile

# Results then depend neither on the machine's cores nor on the tests that run beside them.
for library in ("OMP_NUM", "OPENBLAS_NUM", "TF_NUM_INTRAOP", "TF_NUM_INTEROP"):
    os.environ[f"{library}_THREADS"] = "1"

# What killed gateways leave behind stays out of /dev/shm.
_SCRATCH = tempfile.TemporaryDirectory(prefix="edge-agent-tests-")
os.environ["RUNTIME_DIRECTORY"] = _SCRATCH.name

import pytest  # noqa: E402
import structlog  # noqa: E402
from hypothesis import settings  # noqa: E402
from hypothesis.internal.conjecture import providers  # noqa: E402

from tests.support import DATA, Mosquitto  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
# Hypothesis draws on constants in whatever modules are loaded, which would undo the seed.
providers._get_local_constants = lambda: providers._local_constants


@pytest.fixture(autouse=True)
def _usual_log():
    """A command that runs in this process sets the log's level, which the next test would keep."""
    yield
    structlog.reset_defaults()


@pytest.fixture(scope="session")
def data():
    """The folder of measured data."""
    if not DATA.is_dir():
        pytest.skip("the measured data is not beside this checkout, in ../shared/data")
    return DATA


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as mosquitto:
        yield mosquitto

import pytest
from hypothesis import settings

from tests.support import DATA, Mosquitto

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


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

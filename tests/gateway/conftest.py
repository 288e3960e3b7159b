import pytest

from tests.gateway.fake_mcc import fit_hats


@pytest.fixture
def daq():
    from tests.gateway.fake_ni import FakeNi

    with FakeNi(speed=10) as server:
        yield server


@pytest.fixture
def hats():
    return fit_hats()

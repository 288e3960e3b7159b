import pytest

from edge_convert.manifest import read_manifest
from edge_convert.simulating import girder_records, write_records
from tests.training.bundles import windows_of


@pytest.fixture(scope="session")
def girder(tmp_path_factory):
    """The manifest of a few hammer tests in three states."""
    records = girder_records(9, 12, seed=1, states=["US", "DS3", "DS5"])
    return write_records(records, tmp_path_factory.mktemp("girder"))


@pytest.fixture(scope="session")
def trained(girder):
    from edge_convert.training import train

    return train(girder)


@pytest.fixture(scope="session")
def bundle(trained):
    return trained.bundle


@pytest.fixture(scope="session")
def fresh(tmp_path_factory):
    """Other tests of the same girder, with DS2, which the bundle has not learned."""
    records = girder_records(3, 12, seed=2, states=["US", "DS2", "DS3", "DS5"])
    return write_records(records, tmp_path_factory.mktemp("fresh"))


@pytest.fixture(scope="session")
def blows(bundle, fresh):
    """The fresh windows by state."""
    found = {}
    for record in read_manifest(fresh).records:
        found.setdefault(record.label, []).extend(windows_of(bundle, record.path))
    return found

from collections import Counter

import pytest

from edge_convert.manifest import read_manifest
from tests.sst.z24_layout import COMMON, write_z24
from tests.support import CONVERT, run


def test_the_papers_counts(tmp_path):
    """The manifests hold the paper's 1,422 series or 44 records, or all; ambient, by setup."""
    write_z24(tmp_path, range(1, 18))
    assert "note" not in run(CONVERT, "z24", tmp_path).stderr
    by_sensor, common, all_by_sensor, all_common = (
        read_manifest(tmp_path / f"z24-{classes}-{kind}.csv")
        for classes in (5, 17)
        for kind in ("per-sensor", "common")
    )
    counts = Counter(record.label for record in by_sensor.records)
    assert list(counts.values()) == [291, 258, 291, 291, 291]
    assert by_sensor.healthy_label(None) == all_common.healthy_label(None) == "undamaged"
    assert (len(common.records), len(all_common.records), len(all_common.labels)) == (44, 153, 17)
    assert {record.channels for record in common.records} == {COMMON}
    assert len({(each.path, each.channels) for each in all_by_sensor.records}) == 17 * 291
    for record in all_by_sensor.records:
        assert record.path.parent.name == "avt"
        assert record.group == f"setup-{record.path.stem[-2:]}"


@pytest.mark.parametrize("kind", ["per-sensor", "common"])
def test_the_manifests_open_without_options(tmp_path, kind):
    """Training finds each row's own channels and the rate, from a manifest in another folder."""
    from edge_agent.recordings import Selection
    from edge_convert.records import open_records

    write_z24(tmp_path / "z24", [1, 6], setups=[2, 5], kinds=["avt"])
    result = run(CONVERT, "z24", tmp_path / "z24", "-o", tmp_path / "lists")
    assert "lack 40 of 44 files" in result.stderr
    manifest = read_manifest(tmp_path / "lists" / f"z24-5-{kind}.csv")
    opened = list(open_records(manifest, Selection()))
    assert {each.layout.names for each in opened} == {COMMON if kind == "common" else ("R1V",)}
    assert {each.layout.sample_rate_hz for each in opened} == {100}
    assert len({next(each.blocks()).samples.tobytes() for each in opened}) == len(opened)


def test_a_cut_file(tmp_path):
    """A file that cannot be read is named and left out, and the exit status says so."""
    write_z24(tmp_path, [1, 4], setups=[1, 2])
    cut = tmp_path / "pdt_01-08/04/avt/04setup02.mat"
    cut.write_bytes(cut.read_bytes()[:500])
    assert "04setup02.mat" in run(CONVERT, "z24", tmp_path, ok=False).stderr
    assert len(read_manifest(tmp_path / "z24-5-common.csv").records) == 3


def test_not_z24(tmp_path):
    """An empty folder, one scenario and two copies each get their own message."""
    assert "unpack" in run(CONVERT, "z24", tmp_path, ok=False).stderr
    write_z24(tmp_path / "a", [1], setups=[1])
    assert "two scenarios" in run(CONVERT, "z24", tmp_path, ok=False).stderr
    write_z24(tmp_path / "b", [1], setups=[1])
    assert "same test" in run(CONVERT, "z24", tmp_path, ok=False).stderr
    assert not list(tmp_path.glob("*.csv"))

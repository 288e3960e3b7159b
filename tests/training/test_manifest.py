import numpy as np
import pytest

from edge_agent.errors import UserError
from edge_agent.recordings import Selection
from edge_convert.manifest import read_manifest
from edge_convert.records import open_records

CLEAN = """file,label,group,start_s,end_s,severity,location
day/a.csv,Healthy,g1,0.5,3.125,,
day/a.csv,DS10,g1,4,,critical,pier 2
day/b.csv,DS2,g2,,,warning,
day/c.csv,Healthy,g2,,,,
"""


@pytest.fixture
def read(tmp_path):
    (tmp_path / "day").mkdir()
    for name in "abc":
        (tmp_path / "day" / f"{name}.csv").touch()

    def read(text, encoding="utf-8"):
        (tmp_path / "manifest.csv").write_bytes(text.encode(encoding))
        return read_manifest(tmp_path / "manifest.csv")

    return read


def essence(manifest):
    rows = [(r.path.name, r.label, r.group, r.start_s, r.end_s) for r in manifest.records]
    return rows, [(each.name, each.severity, each.location) for each in manifest.labels]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace("0.5", "0,5").replace("3.125", "3,125"),
        "Pier survey,,\n\n" + CLEAN.replace("\n", "\n,,,\n"),
        CLEAN.replace("file,label,group,start_s", "File,LABEL,Group,Start (s)"),
        CLEAN.replace("day/", "day\\").replace("critical", "Critical"),
        CLEAN.replace("c.csv,Healthy,g2", "c.csv,healthy.,G 2"),
        CLEAN.replace("\n", ",notes\n"),
    ],
)
def test_a_manifest_reads_the_same_however_it_is_saved(read, text):
    """Separators, titles, empty rows, letter case and decimal commas change nothing."""
    assert essence(read(text)) == (
        [
            ("a.csv", "Healthy", "g1", 0.5, 3.125),
            ("a.csv", "DS10", "g1", 4, None),
            ("b.csv", "DS2", "g2", None, None),
            ("c.csv", "Healthy", "g2", None, None),
        ],
        [("DS2", "warning", None), ("DS10", "critical", "pier 2"), ("Healthy", None, None)],
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("label", "state", "columns file, label"),
        ("group", "gruop", "rename it, to 'group'"),
        ("b.csv", "x.csv", "line 4: there is no file"),
        ("DS2", "", "line 4: the label is empty"),
        ("0.5,3.125", '1,"3,125"', "decimal or thousands"),
        ("3.125", "0,5", "more cells than the header|severity"),
        ("3.125", "soon", "line 2: end_s is 'soon'"),
        ("3.125", "0.2", "later than start_s"),
        ("3.125", "5", "lines 2 and 3 cover the same part"),
        ("warning", "awful", "use warning, major, critical"),
        ("DS2", "DS10", "one severity"),
    ],
)
def test_a_doubtful_manifest_is_refused_with_the_cause(read, old, new, message):
    """Nothing that would mislabel data or spoil the split is guessed at."""
    with pytest.raises(UserError, match=message):
        read(CLEAN.replace(old, new))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_spreadsheets_encoding_is_read(read, encoding):
    """It gives the same as UTF-8."""
    text = CLEAN.replace("pier 2", "Süd")
    assert essence(read(text, encoding)) == essence(read(text))


def test_numbers_in_a_name_stay_apart(read):
    """crack_1_1 is Crack 1 1 but not crack_11, as a label and as a group."""
    names = {"a": "crack_1_1", "b": "crack_11", "c": "Crack 1  1"}
    rows = "".join(f"day/{file}.csv,{name},{name}\n" for file, name in names.items())
    found = [(each.label, each.group) for each in read("file,label,group\n" + rows).records]
    assert found == [(name, name) for name in ("crack_1_1", "crack_11", "crack_1_1")]


def test_options_do_not_silently_overrule_a_row_or_give_way(read, tmp_path):
    """A row's own rate wins; --channels picks among a row's channels, or is refused."""
    for name in "ab":
        np.save(tmp_path / f"{name}.npy", np.random.default_rng(0).normal(size=(500, 4)))
    manifest = read("file,label,channels,sample_rate_hz\na.npy,x,0|1|2,\nb.npy,y,0|1|2,200\n")
    layouts = [each.layout for each in open_records(manifest, Selection(100, ("0", "2")))]
    assert [each.sample_rate_hz for each in layouts] == [100, 200]
    assert {each.names for each in layouts} == {("0", "2")}
    with pytest.raises(UserError, match="line 2 does not have '3'"):
        list(open_records(manifest, Selection(100, ("0", "3"))))


def test_the_group_is_the_file_by_default(read):
    """Two rows of one file share a group, however the path is written."""
    records = read("file,label\nday/a.csv,x\n./day/a.csv,x\nday/b.csv,y\n").records
    assert records[0].group == records[1].group != records[2].group


def test_the_healthy_label_is_never_guessed(read):
    """An obvious name is taken; otherwise the user must say."""
    assert read(CLEAN).healthy_label(None) == "Healthy"
    obscure = read(CLEAN.replace("Healthy", "DS0"))
    assert obscure.healthy_label("ds0") == "DS0"
    with pytest.raises(UserError, match="--healthy with one of DS0, DS2, DS10"):
        obscure.healthy_label(None)


def test_a_rows_channels_stand_in_order_for_the_first_rows(read, tmp_path):
    """So an engineer can correct cables that were swapped on one day."""
    values = np.random.default_rng(0).normal(size=(500, 2))
    np.save(tmp_path / "a.npy", values)
    np.save(tmp_path / "b.npy", values[:, ::-1])
    manifest = read("file,label,channels\na.npy,x,0|1\nb.npy,y,1|0\n")
    first, second = open_records(manifest, Selection(100))
    assert first.layout.names == second.layout.names
    assert np.array_equal(next(first.blocks()).samples, next(second.blocks()).samples)


def test_only_the_healthy_label_may_be_harmless(read):
    """Any other would raise a major alarm, against what its row says."""
    text = "file,label,severity\nday/a.csv,healthy,none\nday/b.csv,resurfaced,"
    assert read(text + "-").healthy_label(None) == "healthy"
    with pytest.raises(UserError, match="severity of resurfaced says that it is harmless"):
        read(text + "None").healthy_label(None)

from edge_agent.messages import ModeReading
from edge_agent.pipeline.aftermath import compare


def test_close_modes_that_fall_together_keep_their_order():
    """Neither is reported as unmoved because it now lies where the other did."""
    before, after = (
        [ModeReading(frequency_hz=hz) for hz in each] for each in ((11.64, 11.83), (11.42, 11.63))
    )
    assert [mode.expected_hz for mode in compare(before, after)[0]] == [11.64, 11.83]

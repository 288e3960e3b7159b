"""Each detector turns samples into a judgement, with no I/O and no wall clock."""

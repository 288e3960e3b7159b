"""From blocks of samples to messages, with no I/O and no wall clock."""

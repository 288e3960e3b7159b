"""Two simulated structures, watched by the real service through a real broker."""

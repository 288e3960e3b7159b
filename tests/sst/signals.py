"""Signals for the SST's tests and benchmarks, and how two images are compared."""

import io
import zipfile

import numpy as np


def generated(n, seed=0):
    """By name. Frequencies are drawn afresh for each seed, in cycles a sample."""
    rng = np.random.default_rng(seed)
    t = np.arange(n)
    modes = np.array([0.02, 0.05, 0.11, 0.3]) * rng.uniform(0.8, 1.25, 4)

    def blow(start, damping):
        phases = 2 * np.pi * modes[:, None] * np.maximum(t - start * n, 0)
        return (np.exp(-damping * phases) * np.sin(phases)).sum(axis=0)

    tones = np.sin(2 * np.pi * modes[:, None] * t).sum(axis=0)
    found = {
        "tones": tones,
        "tones in noise": tones + rng.normal(size=n),
        "chirp": np.sin(2 * np.pi * (modes[0] / 10 + modes[3] * t / (2 * n)) * t),
        "hammer blows": blow(0.1, 0.01) + blow(0.45, 0.01) + 1e-3 * rng.normal(size=n),
        "dull blow": blow(rng.uniform(0.2, 0.8), 0.1),
        "white noise": rng.normal(size=n),
        "brown noise": rng.normal(size=n).cumsum(),
    }
    return {name: signal.astype(np.float32) for name, signal in found.items()}


def measured(data, n):
    """The first ``n`` excited samples of a beam, a frame and a bridge; the frame has 61,440."""
    with zipfile.ZipFile(next((data / "munich-bridge").glob("UniBw*.zip"))) as archive:
        text = io.TextIOWrapper(archive.open(archive.namelist()[0]), "latin-1")
        header = text.readline().lower().split(",")
        column = next(i for i, name in enumerate(header) if "acc" in name)
        bridge = np.loadtxt(text, delimiter=",", usecols=column, max_rows=n)
    found = {
        "beam": np.loadtxt(data / "dropbear" / "test3.txt", skiprows=4009, usecols=0, max_rows=n),
        "steel frame": np.load(data / "steel-frame" / "measurement_1.npy")[:n, 3],
        "bridge": bridge,
    }
    return {name: signal.astype(np.float32) for name, signal in found.items()}


def error(image, reference):
    return np.linalg.norm(image - reference) / np.linalg.norm(reference)


def correlation(image, reference):
    return np.corrcoef(image.ravel(), reference.ravel())[0, 1]

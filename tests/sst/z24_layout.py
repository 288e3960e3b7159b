"""Generated files in the layout of the Z24 bridge data."""

import numpy as np
from scipy.io import savemat

COMMON = ("R1V", "R2L", "R2T", "R2V", "R3V")


def write_z24(folder, scenarios, setups=range(1, 10), n=64, kinds=("avt", "fvt")):
    """Generated files in Z24's layout. Each scenario rings at a frequency of its own."""
    rng = np.random.default_rng(0)
    for scenario in scenarios:
        archive = folder / ("pdt_01-08" if scenario < 9 else "pdt_09_17") / f"{scenario:02}"
        for kind in kinds:
            (archive / kind).mkdir(parents=True)
            for setup in setups:
                names = [f"{setup}{i:02}V" for i in range(22 if setup == 5 else 28)] + [*COMMON]
                tone = np.sin(2 * np.pi * (12 - scenario) * np.arange(n) / 100)[:, None]
                data = 1e-5 * (3 * tone + rng.normal(size=(n, len(names))))
                variables = {"data": data, "labelshulp": [name.ljust(4) for name in names]}
                savemat(archive / kind / f"{scenario:02}setup{setup:02}.mat", variables)

"""Every kind of features that a bundle may name."""

from typing import Annotated

from pydantic import Field

from edge_agent.features.spectra import FftFeatures, TimeFeatures
from edge_agent.features.spectral import SpectralFeatures
from edge_agent.features.sst_input import SstFeatures

FeatureSettings = Annotated[
    TimeFeatures | FftFeatures | SpectralFeatures | SstFeatures, Field(discriminator="type")
]

"""Every kind of features that a bundle may name."""

from typing import Annotated

from pydantic import Field

from edge_agent.features.spectra import FftFeatures, TimeFeatures
from edge_agent.features.spectral import SpectralFeatures

FeatureSettings = Annotated[
    TimeFeatures | FftFeatures | SpectralFeatures, Field(discriminator="type")
]

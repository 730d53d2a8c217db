"""The backbones of native scenes, which model the source's values at the pixels of the frame."""

from glimpse_agents.imaginative.backbones.large_images import LargeImageBackbone

MIN_ACUITY = 1e-6
"""Every observed pixel has a higher acuity."""


class NativeImageBackbone(LargeImageBackbone):
    """Acuity refers to the source's pixels here, so any glimpse is sharper than an imagined scene."""

    is_native = True

    @property
    def working_acuity(self) -> float:
        return MIN_ACUITY


class NativeOverviewBackbone(NativeImageBackbone):
    """The reset of a box sensor replaces every imagined pixel, so only the detail remains uncertain."""

    has_overview = True

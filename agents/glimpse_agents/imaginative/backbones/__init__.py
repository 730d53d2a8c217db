"""The networks, likelihood and augmentation of each type of scene: images, view-grids and streets."""

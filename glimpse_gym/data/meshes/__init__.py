"""Reading meshes and rendering their view-grids."""

"""Located measurements: coordinates, sites, trends, rasters and grids."""

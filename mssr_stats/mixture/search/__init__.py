"""From a table to a fitted mixture: coordinates, starts, and the search among maxima."""

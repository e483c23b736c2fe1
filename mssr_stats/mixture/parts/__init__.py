"""The parts of a mixture: a model for each kind of column."""

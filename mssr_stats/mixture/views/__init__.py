"""A fitted mixture as people read it: summaries, plots, merged clusters and projections."""

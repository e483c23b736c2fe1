"""Maps, summaries and reports of a Kriging predictor."""

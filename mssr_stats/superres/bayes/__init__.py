"""The Bayesian method: its priors, its solver, and what it estimates from the evidence."""

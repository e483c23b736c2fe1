"""The Bayesian method for frames whose errors are not a sensor's white noise, as a codec's."""

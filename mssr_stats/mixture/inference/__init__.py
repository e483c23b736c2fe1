"""Standard errors, intervals and the likelihood-ratio test."""

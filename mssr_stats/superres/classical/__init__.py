"""The seven methods of the dissertation's section 5.4, reached through `reconstruct`."""

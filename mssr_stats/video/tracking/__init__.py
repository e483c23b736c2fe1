"""Objects followed from mask to mask, with their tables, counts and pictures."""

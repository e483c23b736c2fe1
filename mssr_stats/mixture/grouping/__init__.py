"""Groups, as opposed to components: `cluster`, and the variables that carry the groups."""

"""Which column is what: one step profiles the columns, and one chooses from the profiles."""

"""Everything that a user can call, beside what they would otherwise run."""

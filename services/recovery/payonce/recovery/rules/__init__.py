"""Recovery's rules, as pure functions."""

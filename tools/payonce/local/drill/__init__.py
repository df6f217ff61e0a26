"""`payonce drill`: breaks a throwaway stack under load, and counts the damage."""

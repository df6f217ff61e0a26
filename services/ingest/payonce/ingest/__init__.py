"""The merchants' door: validates, publishes and serves reads."""

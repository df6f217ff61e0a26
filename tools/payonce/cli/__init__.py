"""The `payonce` command."""

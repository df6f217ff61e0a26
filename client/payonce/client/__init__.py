"""The client of Payonce's HTTP APIs."""

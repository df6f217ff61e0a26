"""Measures each connector's health in short windows, on Faust. No payment depends on these figures."""

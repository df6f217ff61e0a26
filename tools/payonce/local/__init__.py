"""A whole Payonce on one machine: stores, simulators, demo and drill."""

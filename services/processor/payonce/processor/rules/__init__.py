"""Every rule about a payment's life, as pure functions from a snapshot to the next."""

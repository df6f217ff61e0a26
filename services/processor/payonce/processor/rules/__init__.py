"""Every rule about a payment's life, as pure functions that take a snapshot and return the next one."""

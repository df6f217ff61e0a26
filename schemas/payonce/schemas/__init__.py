"""The records that Payonce puts on Kafka, and exact amounts of money. This package does no I/O."""

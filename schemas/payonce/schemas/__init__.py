"""The records that cross Kafka, and exact money. No I/O."""

"""What every service stands on: stores, consumer, publisher, HTTP and telemetry."""

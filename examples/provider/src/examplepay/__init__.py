"""A Payonce plug-in for ExamplePay, an invented provider. simulator.py describes its API."""

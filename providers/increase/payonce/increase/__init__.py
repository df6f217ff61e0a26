"""The Increase plug-in. It makes US dollar payouts over Real-Time Payments, with idempotency keys."""

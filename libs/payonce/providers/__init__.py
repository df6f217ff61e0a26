"""The outside parties that move money, behind one interface."""

"""Windowed figures for each provider, on Faust. Advice only: nothing here decides about money."""

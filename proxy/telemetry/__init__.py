"""Metrics, logs and traces, and the record of a call that they observe."""

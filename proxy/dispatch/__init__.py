"""Calling backends, and turning their answers into one."""

"""Namespaced admission and conversion webhooks for Kubernetes. This package offers no Python API."""

__version__ = "0.3.0"

"""The HTTPS and HTTP endpoints."""

"""Telling tenants and administrators what became of their routes and policies."""

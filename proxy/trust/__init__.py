"""Which certificates a backend may show."""

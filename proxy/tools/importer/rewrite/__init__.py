"""`import --rewrite`: an install stream becomes a tenant's and an administrator's."""

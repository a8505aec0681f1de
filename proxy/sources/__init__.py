"""The caches that feed the route table, from a cluster or from files."""

"""Real control planes, real proxy processes and fake backends, all on loopback."""

"""Which webhooks a request reaches. Nothing here does I/O."""

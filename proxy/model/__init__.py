"""The WebhookRoute resource and the wire formats."""

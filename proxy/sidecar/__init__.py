"""The Kubernetes API as one namespace sees it, for an operator that expects the whole cluster."""

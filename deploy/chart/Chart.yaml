apiVersion: v2
name: webhook-proxy
description: Namespaced admission and conversion webhooks for Kubernetes
type: application
# Both come from proxy/__init__.py, by `make generate`.
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.30.0-0"

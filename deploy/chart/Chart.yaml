apiVersion: v2
name: webhook-proxy
description: Namespaced admission and conversion webhooks for Kubernetes
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"

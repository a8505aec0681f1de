apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: webhook-proxy-edit
  labels:
    {{- include "webhook-proxy.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  # Not webhookroutes/status: only the proxy says that a route is Ready.
  - apiGroups: [webhookproxy.dev]
    resources: [webhookroutes]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: webhook-proxy-view
  labels:
    {{- include "webhook-proxy.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [webhookproxy.dev]
    resources: [webhookroutes, webhookroutes/status]
    verbs: [get, list, watch]

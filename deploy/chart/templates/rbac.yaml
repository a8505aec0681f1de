apiVersion: v1
kind: ServiceAccount
metadata:
  name: webhook-proxy
  {{- include "webhook-proxy.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: webhook-proxy
  labels:
    {{- include "webhook-proxy.labels" . | nindent 4 }}
rules:
  - apiGroups: [webhookproxy.dev]
    resources: [webhookroutes, webhookroutepolicies]
    verbs: [list, watch]
  - apiGroups: [webhookproxy.dev]
    resources: [webhookroutes/status, webhookroutepolicies/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [services, namespaces]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  {{- if include "webhook-proxy.backendCertificates" . }}
  # With a name, `create` covers only a server-side apply of that name. No other Secret can be read or made.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [webhook-proxy-backend]
    verbs: [get, list, watch, create, patch, delete]
  {{- end }}
  # To tell whether a caller is a tenant's Pod, or an aggregated API server's.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    verbs: [list, watch]
  # While a backend cannot be reached, selfRecovery looks up which Pods and workloads are its own.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets, replicasets]
    verbs: [list]
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [0-webhook-proxy, webhook-proxy-guard]
    verbs: [get, list, watch, patch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [0-webhook-proxy]
    verbs: [get, list, watch, patch]
  {{- if .Values.conversion }}
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: {{ include "webhook-proxy.convertedCRDs" . }}
    verbs: [get, list, watch, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: webhook-proxy
  labels:
    {{- include "webhook-proxy.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: webhook-proxy
subjects:
  - kind: ServiceAccount
    name: webhook-proxy
    namespace: {{ include "webhook-proxy.namespace" . | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: webhook-proxy
  {{- include "webhook-proxy.metadata" . | nindent 2 }}
rules:
  # Each replica has a Lease under a name of its own, beside the leader's.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [webhook-proxy]
    verbs: [get, update]
  # The canary's dry run. It is a server-side apply, so the name does limit `create`.
  - apiGroups: [webhookproxy.dev]
    resources: [webhookroutes]
    resourceNames: [webhook-proxy-canary]
    verbs: [create, patch]
  {{- if eq .Values.certificates.source "SelfIssued" }}
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [webhook-proxy-tls]
    verbs: [get, list, watch, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: webhook-proxy
  {{- include "webhook-proxy.metadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: webhook-proxy
subjects:
  - kind: ServiceAccount
    name: webhook-proxy
    namespace: {{ include "webhook-proxy.namespace" . | quote }}

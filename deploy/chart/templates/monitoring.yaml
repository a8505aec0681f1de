# Bind this to a Prometheus that may read every tenant's series.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: webhook-proxy-metrics
  labels:
    {{- include "webhook-proxy.labels" . | nindent 4 }}
rules:
  - nonResourceURLs: [/metrics]
    verbs: [get]
{{- if .Values.serviceMonitor.enabled }}
---
# The ServiceMonitor brings a token of its own, so it works whichever account Prometheus runs as.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: webhook-proxy-metrics
  {{- include "webhook-proxy.metadata" . | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
metadata:
  name: webhook-proxy-metrics
  {{- include "webhook-proxy.metadata" . | nindent 2 }}
  annotations:
    kubernetes.io/service-account.name: webhook-proxy-metrics
type: kubernetes.io/service-account-token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: webhook-proxy-metrics
  labels:
    {{- include "webhook-proxy.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: webhook-proxy-metrics
subjects:
  - kind: ServiceAccount
    name: webhook-proxy-metrics
    namespace: {{ include "webhook-proxy.namespace" . | quote }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: webhook-proxy
  namespace: {{ include "webhook-proxy.namespace" . | quote }}
  labels:
    {{- merge (include "webhook-proxy.labels" . | fromYaml) .Values.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "webhook-proxy.selector" . | nindent 6 }}
  endpoints:
    - port: secure-metrics
      scheme: https
      authorization:
        credentials: {name: webhook-proxy-metrics, key: token}
      tlsConfig:
        serverName: webhook-proxy.{{ include "webhook-proxy.namespace" . }}.svc
        ca:
          secret:
            name: {{ include "webhook-proxy.mountedSecret" . | default "webhook-proxy-tls" | quote }}
            key: ca.crt
      interval: {{ .Values.serviceMonitor.interval }}
      # A backend's `namespace` label is its tenant's. Without this, the proxy's own would replace it.
      honorLabels: true
      # A Prometheus with `enforcedNamespaceLabel` replaces it all the same, after this has made a copy.
      metricRelabelings:
        - action: replace
          sourceLabels: [__name__, exported_namespace, namespace]
          regex: webhook_proxy_(?:backend|namespace|route)_.+;;(.+)
          targetLabel: exported_namespace
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: webhook-proxy
  namespace: {{ include "webhook-proxy.namespace" . | quote }}
  labels:
    {{- merge (include "webhook-proxy.labels" . | fromYaml) .Values.prometheusRule.labels | toYaml | nindent 4 }}
spec:
  {{- $runbook := .Values.prometheusRule.runbookURL | default "docs/runbook.md" }}
  {{- .Files.Get "files/alerts.yaml" | replace "docs/runbook.md" $runbook | fromYaml | toYaml | nindent 2 }}
{{- end }}

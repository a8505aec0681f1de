{{- if .Values.networkPolicy.enabled }}
{{- if .Values.hostNetwork }}
{{- fail "networkPolicy cannot go with hostNetwork: most network plugins would ignore it. Use the nodes' firewall" }}
{{- end }}
{{- $ports := include "webhook-proxy.ports" . | fromJson }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: webhook-proxy
  {{- include "webhook-proxy.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "webhook-proxy.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports:
        - port: {{ $ports.https }}
      {{- with .Values.networkPolicy.reviewsFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    - ports:
        - port: {{ $ports.metrics }}
        - port: {{ $ports.secureMetrics }}
      {{- with .Values.networkPolicy.metricsFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
  # A backend can be in any namespace and on any port, and the API server can have a DNS name.
  egress:
    - {}
---
# Under a default of deny, the hooks' Pods still have to reach the API server.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: webhook-proxy-hooks
  {{- include "webhook-proxy.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchExpressions:
      - {key: app.kubernetes.io/name, operator: In, values: [webhook-proxy-release, webhook-proxy-test]}
  policyTypes: [Ingress, Egress]
  egress:
    - {}
{{- end }}

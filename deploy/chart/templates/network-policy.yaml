{{- if .Values.networkPolicy.enabled }}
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
        - port: 9443
      {{- with .Values.networkPolicy.reviewsFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    - ports:
        - port: 8080
      {{- with .Values.networkPolicy.metricsFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
  # A backend can be in any namespace and on any port, and the API server can have a DNS name.
  egress:
    - {}
{{- if .Values.conversion }}
---
# Under a default of deny, the release Job still has to reach the API server.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: webhook-proxy-release
  {{- include "webhook-proxy.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: webhook-proxy-release
  policyTypes: [Ingress, Egress]
  egress:
    - {}
{{- end }}
{{- end }}

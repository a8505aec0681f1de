{{- /* `helm test`. A Pod and not a Job, so that --logs finds it. */}}
{{- if include "webhook-proxy.hooks" . }}
apiVersion: v1
kind: Pod
metadata:
  name: webhook-proxy-test
  namespace: {{ include "webhook-proxy.namespace" . | quote }}
  # Not the server's name, or its Service and its disruption budget would count this Pod.
  labels:
    {{- merge (dict "app.kubernetes.io/name" "webhook-proxy-test") (include "webhook-proxy.podLabels" . | fromYaml) | toYaml | nindent 4 }}
  annotations:
    {{- $hook := dict "helm.sh/hook" "test" "helm.sh/hook-delete-policy" "before-hook-creation" }}
    {{- merge $hook (include "webhook-proxy.podAnnotations" . | fromYaml) | toYaml | nindent 4 }}
spec:
  {{- include "webhook-proxy.pod" . | nindent 2 }}
  restartPolicy: Never
  activeDeadlineSeconds: 240
  containers:
    - name: canary
      {{- include "webhook-proxy.container" . | nindent 6 }}
      args: [canary, --namespace={{ include "webhook-proxy.namespace" . }}, --wait=30]
{{- end }}

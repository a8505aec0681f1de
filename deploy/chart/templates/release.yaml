{{- /* A CRD must never be left pointing at a proxy that no longer converts it. */}}
{{- $wanted := include "webhook-proxy.convertedCRDs" . | fromJsonArray }}

{{- /* The installed ClusterRole names the CRDs that were opted in until now. */}}
{{- range (lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" "webhook-proxy").rules }}
{{- if has "customresourcedefinitions" .resources }}
{{- range $name := .resourceNames }}
{{- if not (has $name $wanted) }}
{{- $annotations := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" $name | dig "metadata" "annotations" dict }}
{{- if hasKey $annotations "webhookproxy.dev/previous-conversion" }}
{{- fail (printf "%s is no longer under `conversion`, but the proxy still converts it. Release it first: webhook-proxy release %s" $name $name) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- if and $wanted (include "webhook-proxy.hooks" .) }}
apiVersion: batch/v1
kind: Job
metadata:
  name: webhook-proxy-release
  {{- include "webhook-proxy.metadata" . | nindent 2 }}
  annotations:
    helm.sh/hook: pre-delete
    # A Job that fails stays, with its log, and stops the uninstall.
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  activeDeadlineSeconds: 240
  template:
    metadata:
      # Not the server's name, or its Service and its disruption budget would count this Pod.
      labels:
        {{- merge (dict "app.kubernetes.io/name" "webhook-proxy-release") (include "webhook-proxy.podLabels" . | fromYaml) | toYaml | nindent 8 }}
      annotations:
        {{- include "webhook-proxy.podAnnotations" . | nindent 8 }}
    spec:
      {{- include "webhook-proxy.pod" . | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: release
          {{- include "webhook-proxy.container" . | nindent 10 }}
          args: {{ prepend $wanted "release" | toJson }}
{{- end }}

{{- /* An upgrade with --reuse-values has no flowSchema. */}}
{{- $values := mergeOverwrite (dict "enabled" true "priorityLevel" "workload-high") (.Values.flowSchema | default dict) }}
{{- if $values.enabled }}
# By default all ServiceAccounts share one priority level, which a tenant can fill with writes that wait for
# its own webhook. The proxy would then lose its Lease, and the guard could not check anybody's rights.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: webhook-proxy
  labels:
    {{- include "webhook-proxy.labels" . | nindent 4 }}
spec:
  priorityLevelConfiguration:
    name: {{ $values.priorityLevel }}
  matchingPrecedence: 1000
  distinguisherMethod:
    type: ByNamespace
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount:
            name: webhook-proxy
            namespace: {{ include "webhook-proxy.namespace" . | quote }}
      # All but the writes of Events. Those can wait for a tenant's webhook, and would hold this level's seats.
      resourceRules:
        - verbs: [get, list, watch]
          apiGroups: ["*"]
          resources: ["*"]
          namespaces: ["*"]
          clusterScope: true
        - verbs: ["*"]
          apiGroups:
            - admissionregistration.k8s.io
            - apiextensions.k8s.io
            - authentication.k8s.io
            - authorization.k8s.io
            - coordination.k8s.io
            - webhookproxy.dev
          resources: ["*"]
          namespaces: ["*"]
          clusterScope: true
        - verbs: ["*"]
          apiGroups: [""]
          resources: [secrets]
          namespaces: ["*"]
      nonResourceRules:
        - verbs: [get]
          nonResourceURLs: ["*"]
{{- end }}

{{- range $kind := list "Validating" "Mutating" }}
---
# The proxy fills in `webhooks`. With the field absent here, an upgrade leaves it alone.
apiVersion: admissionregistration.k8s.io/v1
kind: {{ $kind }}WebhookConfiguration
metadata:
  name: 0-webhook-proxy
  {{- include "webhook-proxy.configurationMetadata" $ | nindent 2 }}
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: webhook-proxy-guard
  {{- include "webhook-proxy.configurationMetadata" . | nindent 2 }}
{{- /* Labels and finalizers can change while the proxy is down. */}}
{{- $changed := "oldObject == null || object.spec != oldObject.spec" }}
{{- $everyRight := "authorizer.group('*').resource('*').check('*').allowed()" }}
{{- $canary := "request.dryRun && object.metadata.name == 'webhook-proxy-canary'" }}
{{- $restored := "oldObject == null && has(object.metadata.labels) && 'velero.io/restore-name' in object.metadata.labels" }}
# The proxy fills in each `caBundle`.
webhooks:
  - name: guard.webhookproxy.dev
    {{- include "webhook-proxy.guard" (list . "/guard" "webhookroutes" "Namespaced") | nindent 4 }}
    failurePolicy: Fail
    matchConditions:
      - name: spec-changed
        expression: {{ $changed }}
      - name: lacks-a-right-or-is-the-canary
        expression: {{ printf "(%s) || !%s" $canary $everyRight | quote }}
  # A writer who holds every right can gain none, and must be able to restore routes before the proxy serves.
  # What Velero restores is not checked again, since today's policies and limits could refuse it.
  - name: admins.guard.webhookproxy.dev
    {{- include "webhook-proxy.guard" (list . "/guard" "webhookroutes" "Namespaced") | nindent 4 }}
    failurePolicy: Ignore
    matchConditions:
      - name: spec-changed
        expression: {{ $changed }}
      - name: holds-every-right
        expression: {{ printf "!(%s) && %s" $canary $everyRight | quote }}
      - name: not-restored
        expression: {{ printf "!(%s)" $restored | quote }}
  # This only catches typos, and a policy can be written while the proxy is down.
  - name: policies.guard.webhookproxy.dev
    {{- include "webhook-proxy.guard" (list . "/guard/policies" "webhookroutepolicies" "Cluster") | nindent 4 }}
    failurePolicy: Ignore
    matchConditions:
      - name: spec-changed
        expression: {{ $changed }}
      - name: not-restored
        expression: {{ printf "!(%s)" $restored | quote }}

{{- define "webhook-proxy.guard" -}}
clientConfig:
  service:
    name: webhook-proxy
    namespace: {{ include "webhook-proxy.namespace" (index . 0) | quote }}
    port: 9443
    path: {{ index . 1 }}
rules:
  - apiGroups: [webhookproxy.dev]
    apiVersions: [v1alpha1]
    resources: [{{ index . 2 }}]
    operations: [CREATE, UPDATE]
    scope: {{ index . 3 }}
matchPolicy: Equivalent
sideEffects: None
timeoutSeconds: 10
admissionReviewVersions: [v1]
{{- end }}

{{/* A cluster has one proxy, which finds its objects by name. So no name depends on the release's. */}}

{{- define "webhook-proxy.namespace" -}}
{{ .Values.namespace | default .Release.Namespace }}
{{- end }}

{{- define "webhook-proxy.selector" -}}
app.kubernetes.io/name: webhook-proxy
{{- end }}

{{- define "webhook-proxy.labels" -}}
{{ include "webhook-proxy.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* The namespace and labels of a namespaced object. Its own labels may follow. */}}
{{- define "webhook-proxy.metadata" -}}
namespace: {{ include "webhook-proxy.namespace" . | quote }}
labels:
  {{- include "webhook-proxy.labels" . | nindent 2 }}
{{- end }}

{{/* The labels and annotations of a webhook configuration. */}}
{{- define "webhook-proxy.configurationMetadata" -}}
{{- $given := .Values.webhookConfigurations | default dict -}}
labels:
  {{- include "webhook-proxy.labels" . | nindent 2 }}
  {{- with omit ($given.labels | default dict) "app.kubernetes.io/name" "app.kubernetes.io/version" }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- /* AKS would otherwise keep the guard and the entries out of some namespaces. Other clusters ignore it. */}}
annotations:
  {{- merge (dict) ($given.annotations | default dict) (dict "admissions.enforcer/disabled" "true") | toYaml | nindent 2 }}
{{- end }}

{{/* The ports that a replica binds, as JSON. */}}
{{- define "webhook-proxy.ports" -}}
{{- $ports := mergeOverwrite (dict "https" 9443 "metrics" 8080 "secureMetrics" 8443) (.Values.ports | default dict) }}
{{- if eq (int $ports.https) (int $ports.metrics) }}
{{- fail "ports.https and ports.metrics must differ" }}
{{- end }}
{{- $taken := list (int $ports.https) (int $ports.metrics) }}
{{- if eq (int $ports.secureMetrics) 8443 }}
{{- /* The default gives way to a port that was chosen. */}}
{{- $_ := set $ports "secureMetrics" (without (list 8443 8444 8445) (first $taken) (last $taken) | first) }}
{{- else if has (int $ports.secureMetrics) $taken }}
{{- fail "ports.secureMetrics must differ from ports.https and ports.metrics" }}
{{- end }}
{{- toJson $ports }}
{{- end }}

{{/*
"true" if Helm itself will run the hooks, or else empty. To whatever applies the output of `helm template`, a hook
is an object like any other, and it would run at once. Only then does `lookup` find nothing, not even a ClusterRole
that the API server keeps in every cluster.
*/}}
{{- define "webhook-proxy.hooks" -}}
{{- if lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" "system:discovery" }}true{{ end }}
{{- end }}

{{/* The Secret whose files the proxy serves with. Empty if it issues its own certificate. */}}
{{- define "webhook-proxy.mountedSecret" -}}
{{- if eq .Values.certificates.source "CertManager" -}}
webhook-proxy-serving
{{- else if eq .Values.certificates.source "Secret" -}}
{{ .Values.certificates.secretName }}
{{- end }}
{{- end }}

{{/* "true" if the proxy issues backends' certificates, or else empty. --reuse-values can leave the value out. */}}
{{- define "webhook-proxy.backendCertificates" -}}
{{- if dig "enabled" true (.Values.backendCertificates | default dict) }}true{{ end }}
{{- end }}

{{/* The names of the CRDs that are opted in to conversion, as a JSON list. */}}
{{- define "webhook-proxy.convertedCRDs" -}}
{{- $names := list }}
{{- range .Values.conversion }}
{{- if has .crd $names }}
{{- fail (printf "conversion lists %s twice" .crd) }}
{{- end }}
{{- $names = append $names .crd }}
{{- end }}
{{- toJson $names }}
{{- end }}

{{/*
The labels and the annotations of every Pod. They keep it out of service meshes, whose proxy would hide the
callers' addresses, might demand a certificate that the API server lacks, and would keep a hook from ending.
*/}}
{{- define "webhook-proxy.podLabels" -}}
{{- $optOut := dict "sidecar.istio.io/inject" "false" "istio.io/dataplane-mode" "none" "kuma.io/sidecar-injection" "disabled" }}
{{- mergeOverwrite $optOut (.Values.podLabels | default dict) | toYaml }}
{{- end }}

{{- define "webhook-proxy.podAnnotations" -}}
{{- $optOut := dict "linkerd.io/inject" "disabled" "consul.hashicorp.com/connect-inject" "false" }}
{{- mergeOverwrite $optOut (.Values.podAnnotations | default dict) | toYaml }}
{{- end }}

{{/* What the server's Pods and the hooks' Pods share. */}}
{{- define "webhook-proxy.pod" -}}
serviceAccountName: webhook-proxy
# The Service's link variables would set WEBHOOK_PROXY_PORT, which is the variable for --port.
enableServiceLinks: false
securityContext:
  {{- $restricted := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
  {{- mergeOverwrite $restricted (.Values.podSecurityContext | default dict) | toYaml | nindent 2 }}
{{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" }}
{{- with get $.Values $field }}
{{ dict $field . | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{- define "webhook-proxy.container" -}}
{{- $image := .Values.image -}}
{{- if $image.digest -}}
image: {{ printf "%s@%s" $image.repository $image.digest | quote }}
{{- else -}}
image: {{ printf "%s:%s" $image.repository ($image.tag | default .Chart.AppVersion) | quote }}
{{- end }}
imagePullPolicy: {{ $image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  {{- $restricted := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) }}
  {{- mergeOverwrite $restricted (.Values.securityContext | default dict) | toYaml | nindent 2 }}
resources:
  {{- toYaml .Values.resources | nindent 2 }}
{{- end }}

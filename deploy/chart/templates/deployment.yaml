{{- if and .Values.clientCA.configMapName .Values.conversion }}
{{- fail "clientCA cannot go with conversion: the API server shows a conversion webhook no client certificate" }}
{{- end }}
{{- $ports := include "webhook-proxy.ports" . | fromJson }}
{{- $secret := include "webhook-proxy.mountedSecret" . -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: webhook-proxy
  {{- include "webhook-proxy.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  minReadySeconds: 5
  strategy:
    type: RollingUpdate
    rollingUpdate:
      {{- /* On the host's network, a new replica may have no node until an old one has freed its ports. */}}
      maxUnavailable: {{ if .Values.hostNetwork }}1{{ else }}0{{ end }}
      maxSurge: 1
  selector:
    matchLabels:
      {{- include "webhook-proxy.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "webhook-proxy.labels" . | fromYaml) (include "webhook-proxy.podLabels" . | fromYaml) | toYaml | nindent 8 }}
      annotations:
        {{- include "webhook-proxy.podAnnotations" . | nindent 8 }}
    spec:
      {{- include "webhook-proxy.pod" . | nindent 6 }}
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      {{- end }}
      {{- with .Values.dnsPolicy | default (and .Values.hostNetwork "ClusterFirstWithHostNet") }}
      dnsPolicy: {{ . }}
      {{- end }}
      # The shutdown delay, 30 seconds for the slowest review, and time to exit.
      terminationGracePeriodSeconds: {{ add .Values.shutdownDelay 30 10 }}
      {{- with .Values.affinity }}
      affinity:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: webhook-proxy
          {{- include "webhook-proxy.container" . | nindent 10 }}
          args:
            - serve
            - --namespace={{ include "webhook-proxy.namespace" . }}
            - {{ print "--host=" .Values.host | quote }}
            {{- if ne (int $ports.https) 9443 }}
            - --port={{ $ports.https }}
            {{- end }}
            {{- if ne (int $ports.metrics) 8080 }}
            - --metrics-port={{ $ports.metrics }}
            {{- end }}
            {{- if ne (int $ports.secureMetrics) 8443 }}
            - --secure-metrics-port={{ $ports.secureMetrics }}
            {{- end }}
            - --log-level={{ .Values.logLevel }}
            - --shutdown-delay={{ .Values.shutdownDelay }}
            - --condition-workers={{ .Values.conditionWorkers }}
            {{- /* An upgrade with --reuse-values has none. */}}
            {{- with .Values.maxTotalBufferedBytes }}
            - --max-total-buffered-bytes={{ toJson . }}
            {{- end }}
            {{- range $name, $value := .Values.budgets }}
            {{- /* Helm would print a large number with an exponent. */}}
            - --{{ kebabcase $name }}={{ toJson $value }}
            {{- end }}
            {{- range .Values.exclude.namespaces }}
            - --exclude-namespace={{ . }}
            {{- end }}
            {{- range .Values.allowedCallers }}
            - {{ print "--allow-caller=" . | quote }}
            {{- end }}
            {{- range .Values.exclude.resources }}
            - --exclude-resource={{ . }}
            {{- end }}
            {{- range .Values.conversion }}
            - --conversion={{ .crd }}={{ prepend (.otherNamespaces | default list) .defaultNamespace | join "," }}
            {{- end }}
            {{- if $secret }}
            - --tls-cert=/etc/webhook-proxy/tls/tls.crt
            - --tls-key=/etc/webhook-proxy/tls/tls.key
            - --tls-ca=/etc/webhook-proxy/tls/ca.crt
            {{- end }}
            {{- if not (include "webhook-proxy.backendCertificates" .) }}
            - --no-backend-certificates
            {{- end }}
            {{- range $field := list "labels" "annotations" }}
            {{- with get ($.Values.backendCertificates | default dict) $field }}
            {{- /* In JSON's escape, a $ is safe from the kubelet, which would expand $(NAME). */}}
            - {{ printf "--backend-secret-%s=%s" $field (toJson . | replace "$" "\\u0024") | quote }}
            {{- end }}
            {{- end }}
            {{- if .Values.clientCA.configMapName }}
            - --client-ca=/etc/webhook-proxy/client-ca/{{ .Values.clientCA.key }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with .Values.extraEnv }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - name: https
              containerPort: {{ $ports.https }}
            - name: metrics
              containerPort: {{ $ports.metrics }}
            - name: secure-metrics
              containerPort: {{ $ports.secureMetrics }}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            {{- mergeOverwrite (dict "periodSeconds" 2 "timeoutSeconds" 2 "failureThreshold" 90) (.Values.startupProbe | default dict) | toYaml | nindent 12 }}
          # Patient, because a replica that is only busy still answers reviews.
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            {{- mergeOverwrite (dict "periodSeconds" 5 "timeoutSeconds" 5) (.Values.readinessProbe | default dict) | toYaml | nindent 12 }}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            {{- mergeOverwrite (dict "periodSeconds" 10 "timeoutSeconds" 10 "failureThreshold" 6) (.Values.livenessProbe | default dict) | toYaml | nindent 12 }}
          volumeMounts:
            - name: tmp
              mountPath: /tmp
            {{- if $secret }}
            - name: tls
              mountPath: /etc/webhook-proxy/tls
              readOnly: true
            {{- end }}
            {{- if .Values.clientCA.configMapName }}
            - name: client-ca
              mountPath: /etc/webhook-proxy/client-ca
              readOnly: true
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        # Python's ssl module reads keys from files only. In memory, they never reach the node's disk.
        - name: tmp
          emptyDir:
            medium: Memory
            sizeLimit: 16Mi
        {{- if $secret }}
        - name: tls
          secret:
            secretName: {{ quote $secret }}
        {{- end }}
        {{- with .Values.clientCA.configMapName }}
        - name: client-ca
          configMap:
            name: {{ quote . }}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}

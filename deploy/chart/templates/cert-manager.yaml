{{- if eq .Values.certificates.source "CertManager" }}
{{- $issuer := .Values.certificates.issuerRef }}
{{- if not $issuer }}
{{- $issuer = dict "kind" "Issuer" "name" "webhook-proxy-ca" }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: webhook-proxy-self-signed
  {{- include "webhook-proxy.metadata" . | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: webhook-proxy-ca
  {{- include "webhook-proxy.metadata" . | nindent 2 }}
spec:
  isCA: true
  commonName: webhook-proxy CA
  secretName: webhook-proxy-ca
  # Ten years. It is renewed with a year left, so no serving certificate outlives it.
  duration: 87600h
  renewBefore: 8760h
  privateKey:
    algorithm: ECDSA
    # Replicas see a renewal at different moments, and ca.crt holds one CA. With the same key and
    # subject, the old CA verifies the new certificates and the new CA the old.
    rotationPolicy: Never
  issuerRef:
    kind: Issuer
    name: webhook-proxy-self-signed
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: webhook-proxy-ca
  {{- include "webhook-proxy.metadata" . | nindent 2 }}
spec:
  ca:
    secretName: webhook-proxy-ca
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: webhook-proxy
  {{- include "webhook-proxy.metadata" . | nindent 2 }}
spec:
  commonName: webhook-proxy
  dnsNames:
    - webhook-proxy.{{ include "webhook-proxy.namespace" . }}.svc
  secretName: {{ include "webhook-proxy.mountedSecret" . }}
  # Ninety days, renewed with thirty left.
  duration: 2160h
  renewBefore: 720h
  usages: [digital signature, server auth]
  privateKey:
    algorithm: ECDSA
    rotationPolicy: Always
  issuerRef:
    {{- toYaml $issuer | nindent 4 }}
{{- end }}

apiVersion: v1
kind: Service
metadata:
  name: webhook-proxy
  {{- include "webhook-proxy.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "webhook-proxy.selector" . | nindent 4 }}
  ports:
    - name: https
      port: 9443
      targetPort: https
    - name: metrics
      port: 8080
      targetPort: metrics
    - name: secure-metrics
      port: 8443
      targetPort: secure-metrics
---
# Each replica counts its own calls, and a tenant may not list them. So its Prometheus finds them in DNS.
apiVersion: v1
kind: Service
metadata:
  name: webhook-proxy-replicas
  {{- include "webhook-proxy.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "webhook-proxy.selector" . | nindent 4 }}
  ports:
    # Not the name that the ServiceMonitor selects, or it would scrape each replica twice.
    - name: tenant-metrics
      port: {{ (include "webhook-proxy.ports" . | fromJson).secureMetrics }}
      targetPort: secure-metrics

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

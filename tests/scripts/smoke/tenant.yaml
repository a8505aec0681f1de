# The backend runs on the proxy's image, which has Python and aiohttp, so no other image is needed.
apiVersion: apps/v1
kind: Deployment
metadata: {name: backend}
spec:
  selector:
    matchLabels: {app: backend}
  template:
    metadata:
      labels: {app: backend}
    spec:
      containers:
        - name: backend
          image: $IMAGE
          imagePullPolicy: IfNotPresent
          command: [python, /var/run/code/backend.py, 0.0.0.0, /var/run/tls]
          volumeMounts:
            - {name: code, mountPath: /var/run/code}
            - {name: tls, mountPath: /var/run/tls}
      volumes:
        - {name: code, configMap: {name: backend}}
        - {name: tls, secret: {secretName: webhook-proxy-backend}}
---
apiVersion: v1
kind: Service
metadata: {name: backend}
spec:
  selector: {app: backend}
  ports:
    - port: 8443
---
apiVersion: webhookproxy.dev/v1alpha1
kind: WebhookRoute
metadata: {name: names}
spec:
  backend:
    service: {name: backend, port: 8443}
    issueCertificate: true
  validating:
    - name: names.example.com
      path: /validate
      rules:
        - {apiGroups: [""], apiVersions: [v1], resources: [serviceaccounts], operations: [CREATE]}

# The proxy's own namespace, which is never routed. Empty means the release's.
namespace: ""
# Creates that namespace, at the restricted Pod Security level unless hostNetwork is on. It cannot also be
# the release's.
createNamespace: false

image:
  # A released chart names its own image. From a checkout, build deploy/Dockerfile and push it to your registry.
  repository: webhook-proxy
  # Empty means the chart's appVersion.
  tag: ""
  # sha256:..., which takes the place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
# Such as [{name: registry-login}].
imagePullSecrets: []

# The address that every port binds. "::" is every IPv6 and IPv4 address.
host: "::"
# The ports that a replica binds. The Service's stay 9443, 8080 and 8443.
ports:
  https: 9443
  metrics: 8080
  secureMetrics: 8443
# For a cluster whose API server cannot reach Pod addresses. Each replica then needs a node of its own.
hostNetwork: false
# Empty means ClusterFirst, or ClusterFirstWithHostNet with hostNetwork.
dnsPolicy: ""
# debug, info, warning or error.
logLevel: info
# Seconds that a replica keeps serving after SIGTERM, while its endpoint is withdrawn.
shutdownDelay: 5
# More flags for `webhook-proxy serve`, such as ["--lease-duration=30"].
extraArgs: []
# Added to the server's container and its Pod, each as Kubernetes writes it.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

# Added to the three webhook configurations.
webhookConfigurations:
  annotations: {}
  labels: {}

# Never routed, in addition to the fixed list.
exclude:
  # Names, or patterns such as openshift-*.
  namespaces: []
  # Such as secrets, deployments.apps or "*.shop.example".
  resources: []

# What one namespace may use. Each value sets the flag of the same name.
budgets:
  maxRoutes: 64
  maxRules: 4096
  maxRouteBytes: 16777216
  maxCalls: 512
  maxAnswerBytes: 4194304
  maxBufferedBytes: 134217728
  maxPatchShare: 0.25
  maxConditionShare: 0.25
  conditionTimeout: 0.5
# What all namespaces' reviews may hold of a replica's memory. Raise resources.limits.memory with it.
maxTotalBufferedBytes: 335544320
# Processes that evaluate matchConditions. Each may take 256 MiB of resources.limits.memory.
conditionWorkers: 3

# The CRDs whose conversion the proxy takes over. It gets rights to these CRDs and no others.
#   - crd: orders.shop.example
#     defaultNamespace: shop-system   # its route converts for every namespace with no converter
#     otherNamespaces: [team-a]       # these may bring their own; "*" is any
conversion: []

certificates:
  # SelfIssued: the proxy keeps a CA and a certificate in the Secret webhook-proxy-tls, and renews both.
  # CertManager: cert-manager issues them.
  # Secret: you do, in secretName.
  source: SelfIssued
  # For Secret: holds tls.crt, tls.key and ca.crt, for webhook-proxy.<namespace>.svc.
  secretName: ""
  # For CertManager: an issuer that fills in ca.crt. Empty means a CA that the chart sets up.
  issuerRef: {}

# Lets a route ask for its backend's certificate. The proxy gets rights to the Secrets named
# webhook-proxy-backend, in every namespace.
backendCertificates:
  enabled: true
  # Added to those Secrets, as for tools that copy Secrets between namespaces.
  labels: {}
  annotations: {}

# Calls from tenants' Pods are refused. These are always served: addresses, CIDRs, and namespaces or patterns
# of them, such as [10.0.0.0/28, tunnel-system].
allowedCallers: []

# Admits only callers with a client certificate from this CA. Give the API server one first.
# It cannot go with `conversion`, whose calls carry none.
clientCA:
  # A ConfigMap in the proxy's namespace. Empty asks for no certificate.
  configMapName: ""
  key: ca.crt

replicas: 2
resources:
  requests:
    cpu: 250m
    memory: 256Mi
  # Three condition workers at their limit, maxTotalBufferedBytes, and 448 MiB for the rest. A CPU limit
  # would throttle writes across the cluster, so there is none.
  limits:
    memory: 1536Mi
# Merged over each probe's timing, such as {failureThreshold: 300}.
startupProbe: {}
readinessProbe: {}
livenessProbe: {}
priorityClassName: system-cluster-critical
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
affinity: {}
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    matchLabelKeys: [pod-template-hash]
    labelSelector:
      matchLabels:
        app.kubernetes.io/name: webhook-proxy
  - topologyKey: topology.kubernetes.io/zone
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    matchLabelKeys: [pod-template-hash]
    labelSelector:
      matchLabels:
        app.kubernetes.io/name: webhook-proxy
# These win over the labels and annotations that keep the Pods out of service meshes.
podLabels: {}
podAnnotations: {}
# Merged over settings that meet the restricted Pod Security level. Those name no user, so that OpenShift can.
podSecurityContext: {}
securityContext: {}

# Keeps the proxy's requests out of the priority level that tenants' ServiceAccounts share.
flowSchema:
  enabled: true
  priorityLevel: workload-high

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# A HorizontalPodAutoscaler, which takes the place of `replicas`.
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 6
  # A replica serves on one core whatever it requests, so this is an amount and not a percentage.
  targetCPU: 500m

# Limits who may connect to the proxy. Each list holds NetworkPolicy peers; empty means anyone.
networkPolicy:
  enabled: false
  # The API server as Pods see it, which is rarely at its own address. `webhook-proxy status -A` shows where
  # it calls from: often a node's address inside the Pod range, or a tunnel's Pod in kube-system.
  reviewsFrom: []
  metricsFrom: []

# These two need the Prometheus Operator's CRDs.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  # Where you publish docs/runbook.md. Each alert links to its section there.
  runbookURL: ""
  labels: {}

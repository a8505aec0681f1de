# Generated from deploy/alerts.yaml by `make generate`. Do not edit.
# Prometheus alert rules. They select by metric name alone, so the scrape job can have any name.
# Each runbook_url is a path in the repository. Replace it with where you publish that page.
#
# A scraper that overwrites the label `namespace` keeps the tenant's in `exported_namespace`. So each rule about
# a tenant groups by both, and its label_replace puts the tenant's name back.
groups:
  - name: webhook-proxy
    rules:
      - alert: WebhookProxyDown
        expr: absent(webhook_proxy_ready == 1)
        for: 2m
        labels:
          severity: critical
        annotations:
          runbook_url: docs/runbook.md#webhookproxydown
          summary: No replica of webhook-proxy is ready, or none can be scraped.
          description: >-
            If it is down, routed writes are refused in every namespace that has a Fail webhook, and no
            tenant can create or change a WebhookRoute.

      - alert: WebhookProxyReplicaDown
        # A replica that is gone leaves no series, so the second half asks whether there were more in the last
        # day. A rollout's extra replica does not stay long enough to count.
        expr: |
          count(webhook_proxy_ready == 1) < count(webhook_proxy_ready)
          or count(webhook_proxy_ready == 1) == 1
            and max_over_time(min_over_time(count(webhook_proxy_ready == 1)[3m:1m])[1d:1m]) > 1
        for: 5m
        labels:
          severity: warning
        annotations:
          runbook_url: docs/runbook.md#webhookproxyreplicadown
          summary: A replica of webhook-proxy is missing or not ready.
          description: >-
            Ready replicas: {{ $value }}. If the last one stops, routed writes are refused under Fail, and
            pass unchecked under Ignore.

      - alert: WebhookProxyCanaryFailing
        expr: max(webhook_proxy_canary_result{outcome="failed"}) == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          runbook_url: docs/runbook.md#webhookproxycanaryfailing
          summary: The API server cannot reach webhook-proxy.
          description: >-
            Routed writes are refused under Fail, and pass unchecked under Ignore, although the replicas may
            be ready. For the cause, run webhook-proxy status -A

      - alert: WebhookProxyCanaryIntermittent
        expr: |
          sum(rate(webhook_proxy_canary_probes_total{outcome="failed"}[5m]))
            / sum(rate(webhook_proxy_canary_probes_total[5m])) > 0.1
          and sum(rate(webhook_proxy_canary_probes_total{outcome="passed"}[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          runbook_url: docs/runbook.md#webhookproxycanaryintermittent
          summary: The API server keeps failing to reach webhook-proxy.
          description: >-
            {{ $value | humanizePercentage }} of the canary's dry runs fail. One replica or one API server may
            be cut off.

      - alert: WebhookProxyCanaryNotRunning
        expr: max(webhook_proxy_canary_result{outcome="unknown"}) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          runbook_url: docs/runbook.md#webhookproxycanarynotrunning
          summary: The canary cannot make its dry run.
          description: >-
            Routing may well work, but a broken path would go unnoticed. For the cause, run
            webhook-proxy status -A

      - alert: WebhookProxyNamespaceBypassed
        expr: |
          label_replace(
            max by (namespace, exported_namespace) (webhook_proxy_namespace_bypassed) == 1,
            "namespace", "$1", "exported_namespace", "(.+)")
        for: 30m
        labels:
          severity: warning
        annotations:
          runbook_url: docs/runbook.md#webhookproxynamespacebypassed
          summary: A namespace's webhooks are still bypassed.
          description: >-
            No write in {{ $labels.namespace }} is checked by its routes. To end that, run
            kubectl label namespace {{ $labels.namespace }} webhookproxy.dev/bypass-

      - alert: WebhookProxyReviewErrors
        expr: |
          sum by (type) (rate(webhook_proxy_own_errors_total[5m]))
            / sum by (type) (rate(webhook_proxy_reviews_total{outcome!="canary"}[5m])) > 0.05
        for: 10m
        labels:
          severity: warning
        annotations:
          runbook_url: docs/runbook.md#webhookproxyreviewerrors
          summary: The proxy fails to answer reviews.
          description: >-
            {{ $value | humanizePercentage }} of {{ $labels.type }} reviews end in an error that is not a
            tenant's. The proxy's log has the cause.

      - alert: WebhookProxyConversionFailing
        # It names each converter that fails. If a converter is missing instead, it fires without a name.
        expr: |
          label_replace(
            sum by (namespace, exported_namespace, route) (
              rate(webhook_proxy_backend_calls_total{type="conversion", outcome="error"}[5m])
            ) > 0,
            "namespace", "$1", "exported_namespace", "(.+)")
          and on () sum(rate(webhook_proxy_reviews_total{type="conversion", outcome="error"}[5m])) > 0
          or on () sum(rate(webhook_proxy_reviews_total{type="conversion", outcome="error"}[5m])) > 0
        for: 10m
        labels:
          severity: critical
        annotations:
          runbook_url: docs/runbook.md#webhookproxyconversionfailing
          summary: A CRD's objects cannot be converted.
          description: >-
            One object that cannot be converted breaks every cluster-wide list of its CRD.
            {{ if $labels.route }}The converter of {{ $labels.namespace }}/{{ $labels.route }} fails.{{ end }}

      - alert: WebhookProxyConversionContested
        expr: max by (crd, manager) (webhook_proxy_conversion_contested) == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          runbook_url: docs/runbook.md#webhookproxyconversioncontested
          summary: Another controller keeps writing a CRD's conversion.
          description: >-
            Field manager {{ $labels.manager }} overwrites spec.conversion of {{ $labels.crd }}, and the proxy
            has backed off. That CRD's conversions fail, or do not reach the tenants' converters.

      - alert: WebhookProxyNoLeader
        # With route files there is no Lease.
        expr: |
          max(webhook_proxy_leader) == 0
          unless on () webhook_proxy_source_synced_timestamp_seconds{source="files"}
        for: 5m
        labels:
          severity: critical
        annotations:
          runbook_url: docs/runbook.md#webhookproxynoleader
          summary: No replica holds the Lease.
          description: New routes are not registered, and the self-issued certificate is not renewed.

      - alert: WebhookProxyRegistrationStale
        expr: max(webhook_proxy_registration_lag_seconds and webhook_proxy_leader == 1) > 60
        for: 2m
        labels:
          severity: critical
        annotations:
          runbook_url: docs/runbook.md#webhookproxyregistrationstale
          summary: The webhook configurations are behind the routes.
          description: >-
            A change has waited {{ $value | humanizeDuration }} to be registered, and may not be enforced.
            The leader's log has the cause.

      - alert: WebhookProxyRegistrationAmended
        expr: max(webhook_proxy_registration_amended) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          runbook_url: docs/runbook.md#webhookproxyregistrationamended
          summary: Another writer has narrowed the webhook configurations.
          description: >-
            It added terms to their namespaceSelector, as AKS does. In a namespace that those leave out, no
            route is enforced. For such routes, run webhook-proxy status -A

      - alert: WebhookProxySourceStale
        # The age at the scrape, against the replica's own limit. Files are read only when they change.
        expr: |
          timestamp(webhook_proxy_source_synced_timestamp_seconds{source!="files"})
            - webhook_proxy_source_synced_timestamp_seconds
          > ignoring (source) group_left () webhook_proxy_source_max_age_seconds
        for: 1m
        labels:
          severity: warning
        annotations:
          runbook_url: docs/runbook.md#webhookproxysourcestale
          summary: A replica has lost touch with the API server.
          description: >-
            The view of {{ $labels.source }} on {{ $labels.instance }} is {{ $value | humanizeDuration }} old.
            A replica that is so far behind on routes, Services or Namespaces admits no write.

      - alert: WebhookProxyCertificateExpiring
        # The gauge is 0 until a certificate is loaded.
        expr: (webhook_proxy_certificate_expiry_timestamp_seconds > 0) - time() < 7 * 86400
        for: 15m
        labels:
          severity: critical
        annotations:
          runbook_url: docs/runbook.md#webhookproxycertificateexpiring
          summary: The serving certificate has not been renewed.
          description: The certificate of {{ $labels.instance }} expires in {{ $value | humanizeDuration }}.

      - alert: WebhookProxySaturated
        expr: rate(webhook_proxy_process_cpu_seconds_total[5m]) > 0.8
        for: 15m
        labels:
          severity: warning
        annotations:
          runbook_url: docs/runbook.md#webhookproxysaturated
          summary: A replica is near the one core that it can use.
          description: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of a core. Add replicas."

  # These carry the tenant's namespace, so that Alertmanager can send them to the tenant.
  - name: webhook-proxy-backends
    rules:
      - alert: WebhookProxyRouteNotReady
        # Each reason is remembered for a while, so that two which take turns do not restart the wait.
        expr: |
          label_replace(
            max by (namespace, exported_namespace, route, reason) (
              max_over_time(webhook_proxy_route_ready{reason!~"Ready|Suspended|Bypassed|Terminating"}[5m])
              and ignoring (reason) webhook_proxy_route_ready{reason!~"Suspended|Bypassed|Terminating"} == 0
            ),
            "namespace", "$1", "exported_namespace", "(.+)")
        for: 10m
        labels:
          severity: warning
        annotations:
          runbook_url: docs/runbook.md#webhookproxyroutenotready
          summary: A WebhookRoute is not Ready.
          description: >-
            The reason is {{ $labels.reason }}. Writes may be refused, or pass unchecked. For the fix, run
            kubectl -n {{ $labels.namespace }} describe webhookroute {{ $labels.route }}

      - alert: WebhookProxyBackendUnhealthy
        # A reason that also keeps the route from being Ready is left to the alert above.
        expr: |
          label_replace(
            max by (namespace, exported_namespace, route, reason) (
              max_over_time(webhook_proxy_backend_healthy{reason!="BackendHealthy"}[5m])
              and ignoring (reason) webhook_proxy_backend_healthy == 0
              unless max_over_time(webhook_proxy_route_ready{reason!="Ready"}[5m])
            ),
            "namespace", "$1", "exported_namespace", "(.+)")
        for: 10m
        labels:
          severity: warning
        annotations:
          runbook_url: docs/runbook.md#webhookproxybackendunhealthy
          summary: A route's backend is not healthy.
          description: >-
            The reason is {{ $labels.reason }}. For the fix, run
            kubectl -n {{ $labels.namespace }} describe webhookroute {{ $labels.route }}

      - alert: WebhookProxyBackendFailing
        # The second half is for a route whose calls are minutes apart.
        expr: |
          label_replace(
            sum by (namespace, exported_namespace, route) (
              rate(webhook_proxy_backend_calls_total{outcome="error"}[5m])
            ) / sum by (namespace, exported_namespace, route) (
              rate(webhook_proxy_backend_calls_total[5m])
            ) > 0.05
            or sum by (namespace, exported_namespace, route) (
              rate(webhook_proxy_backend_calls_total{outcome="error"}[15m])
            ) / sum by (namespace, exported_namespace, route) (
              rate(webhook_proxy_backend_calls_total[15m])
            ) == 1,
            "namespace", "$1", "exported_namespace", "(.+)")
        for: 10m
        labels:
          severity: warning
        annotations:
          runbook_url: docs/runbook.md#webhookproxybackendfailing
          summary: Calls to a backend are failing.
          description: >-
            {{ $value | humanizePercentage }} of calls fail. For the cause, run
            kubectl -n {{ $labels.namespace }} describe webhookroute {{ $labels.route }}

      - alert: WebhookProxyBackendFailingOpen
        # The second half is for calls that are minutes apart, or come in one burst. A series that is younger
        # than the window counts in full, since increase() would miss the calls before its first scrape.
        expr: |
          label_replace(
            sum by (namespace, exported_namespace, route, webhook) (
              rate(webhook_proxy_backend_calls_total{outcome="failed_open"}[5m])
            ) > 0
            or sum by (namespace, exported_namespace, route, webhook) (
              webhook_proxy_backend_calls_total{outcome="failed_open"}
              unless webhook_proxy_backend_calls_total{outcome="failed_open"} offset 30m
              or increase(webhook_proxy_backend_calls_total{outcome="failed_open"}[30m])
            ) / sum by (namespace, exported_namespace, route, webhook) (
              webhook_proxy_backend_calls_total unless webhook_proxy_backend_calls_total offset 30m
              or increase(webhook_proxy_backend_calls_total[30m])
            ) > 0.05,
            "namespace", "$1", "exported_namespace", "(.+)")
        for: 10m
        labels:
          severity: warning
        annotations:
          runbook_url: docs/runbook.md#webhookproxybackendfailingopen
          summary: Writes are admitted without their webhook's answer.
          description: >-
            Calls to {{ $labels.webhook }} failed and were ignored. For the cause, run
            kubectl -n {{ $labels.namespace }} describe webhookroute {{ $labels.route }}

      - alert: WebhookProxyBackendBreakerOpen
        # Only a call can close a breaker, so one that gets none says nothing about the backend.
        expr: |
          label_replace(
            max by (namespace, exported_namespace, route, webhook) (
              webhook_proxy_backend_breaker_open == 1
              and sum without (outcome) (rate(webhook_proxy_backend_calls_total[5m])) > 0
            ),
            "namespace", "$1", "exported_namespace", "(.+)")
        for: 10m
        labels:
          severity: warning
        annotations:
          runbook_url: docs/runbook.md#webhookproxybackendbreakeropen
          summary: A webhook keeps timing out, so its breaker is open.
          description: >-
            Most controllers' writes that {{ $labels.webhook }} reviews get 429. For the cause, run
            kubectl -n {{ $labels.namespace }} describe webhookroute {{ $labels.route }}

      - alert: WebhookProxyBackendSlow
        expr: |
          label_replace(
            histogram_quantile(0.9, sum by (namespace, exported_namespace, route, le) (
              rate(webhook_proxy_backend_duration_seconds_bucket[5m])
            )) > 1,
            "namespace", "$1", "exported_namespace", "(.+)")
        for: 10m
        labels:
          severity: warning
        annotations:
          runbook_url: docs/runbook.md#webhookproxybackendslow
          summary: A backend is slowing its namespace's writes.
          description: >-
            One call in ten to {{ $labels.namespace }}/{{ $labels.route }} takes over
            {{ $value | humanizeDuration }}.

      - alert: WebhookProxyNamespaceThrottled
        expr: |
          label_replace(
            sum by (namespace, exported_namespace) (
              rate(webhook_proxy_backend_calls_total{outcome="throttled"}[5m])
            ) > 0,
            "namespace", "$1", "exported_namespace", "(.+)")
        for: 10m
        labels:
          severity: warning
        annotations:
          runbook_url: docs/runbook.md#webhookproxynamespacethrottled
          summary: A namespace's writes are turned away with 429.
          description: >-
            {{ $labels.namespace }} is over a budget, or an open breaker turns its controllers away. For the
            cause, run webhook-proxy status -n {{ $labels.namespace }}

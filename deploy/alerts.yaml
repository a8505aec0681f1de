# Prometheus alert rules. They select by metric name alone, so the scrape job can have any name.
# Each runbook_url is a path in the repository. Replace it with where you publish that page.
groups:
  - name: webhook-proxy
    rules:
      - alert: WebhookProxyDown
        expr: absent(webhook_proxy_routes)
        for: 2m
        labels:
          severity: critical
        annotations:
          runbook_url: docs/runbook.md#webhookproxydown
          summary: No replica of webhook-proxy can be scraped.
          description: >-
            If it is down, routed writes are refused in every namespace that has a Fail webhook, and no
            WebhookRoute can be created or changed.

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
        expr: max by (namespace) (webhook_proxy_namespace_bypassed) == 1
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
          sum by (type) (rate(webhook_proxy_reviews_total{outcome=~"error|invalid|throttled"}[5m]))
            / sum by (type) (rate(webhook_proxy_reviews_total{outcome!="canary"}[5m])) > 0.05
        for: 10m
        labels:
          severity: warning
        annotations:
          runbook_url: docs/runbook.md#webhookproxyreviewerrors
          summary: Reviews are ending in errors.
          description: >-
            {{ $value | humanizePercentage }} of {{ $labels.type }} reviews end in an error or a 429. If no
            backend alert is firing, the proxy's log has the cause.

      - alert: WebhookProxyConversionFailing
        expr: sum(rate(webhook_proxy_reviews_total{type="conversion", outcome="error"}[5m])) > 0
        for: 10m
        labels:
          severity: critical
        annotations:
          runbook_url: docs/runbook.md#webhookproxyconversionfailing
          summary: A CRD's default converter is failing.
          description: One object that cannot be converted breaks every cluster-wide list of its CRD.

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
        expr: max(webhook_proxy_leader) == 0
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
      - alert: WebhookProxyBackendFailing
        expr: |
          sum by (namespace, route) (rate(webhook_proxy_backend_calls_total{outcome=~"error|throttled"}[5m]))
            / sum by (namespace, route) (rate(webhook_proxy_backend_calls_total[5m])) > 0.05
        for: 10m
        labels:
          severity: warning
        annotations:
          runbook_url: docs/runbook.md#webhookproxybackendfailing
          summary: Calls to a backend are failing.
          description: >-
            {{ $value | humanizePercentage }} of calls fail or are throttled. For the cause, run
            kubectl -n {{ $labels.namespace }} describe webhookroute {{ $labels.route }}

      - alert: WebhookProxyBackendFailingOpen
        expr: |
          sum by (namespace, route, webhook) (
            rate(webhook_proxy_backend_calls_total{outcome="failed_open"}[5m])
          ) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          runbook_url: docs/runbook.md#webhookproxybackendfailingopen
          summary: Writes are admitted without their webhook's answer.
          description: >-
            Calls to {{ $labels.webhook }} fail and are ignored. For the cause, run
            kubectl -n {{ $labels.namespace }} describe webhookroute {{ $labels.route }}

      - alert: WebhookProxyBackendBreakerOpen
        # Only a call can close a breaker, so one that gets none says nothing about the backend.
        expr: |
          max by (namespace, route, webhook) (
            webhook_proxy_backend_breaker_open == 1
            and sum without (outcome) (rate(webhook_proxy_backend_calls_total[5m])) > 0
          )
        for: 10m
        labels:
          severity: warning
        annotations:
          runbook_url: docs/runbook.md#webhookproxybackendbreakeropen
          summary: A webhook keeps timing out, so its breaker is open.
          description: >-
            Calls to {{ $labels.webhook }} are cut short, and its failurePolicy decides. For the cause, run
            kubectl -n {{ $labels.namespace }} describe webhookroute {{ $labels.route }}

      - alert: WebhookProxyBackendSlow
        expr: |
          histogram_quantile(0.9,
            sum by (namespace, route, le) (rate(webhook_proxy_backend_duration_seconds_bucket[5m]))
          ) > 1
        for: 10m
        labels:
          severity: warning
        annotations:
          runbook_url: docs/runbook.md#webhookproxybackendslow
          summary: A backend is slowing its namespace's writes.
          description: >-
            One call in ten to {{ $labels.namespace }}/{{ $labels.route }} takes over
            {{ $value | humanizeDuration }}.

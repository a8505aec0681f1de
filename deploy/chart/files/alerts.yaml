# Generated from deploy/alerts.yaml by `python -m tests.generate`. Do not edit.
# Prometheus alert rules. They select by metric name alone, so the scrape job can have any name.
groups:
  - name: webhook-proxy
    rules:
      - alert: WebhookProxyDown
        expr: absent(webhook_proxy_routes)
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No replica of webhook-proxy can be scraped.
          description: >-
            If it is down, routed writes are refused in every namespace that has a Fail webhook, and no
            WebhookRoute can be created or changed.

      - alert: WebhookProxyReviewErrors
        expr: |
          sum by (type) (rate(webhook_proxy_reviews_total{outcome=~"error|invalid"}[5m]))
            / sum by (type) (rate(webhook_proxy_reviews_total[5m])) > 0.05
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Reviews are ending in errors.
          description: >-
            {{ $value | humanizePercentage }} of {{ $labels.type }} reviews end in an error. If no backend
            alert is firing, the proxy's log has the cause.

      - alert: WebhookProxyConversionFailing
        expr: sum(rate(webhook_proxy_reviews_total{type="conversion", outcome="error"}[5m])) > 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: A CRD's default converter is failing.
          description: One object that cannot be converted breaks every cluster-wide list of its CRD.

      - alert: WebhookProxyNoLeader
        expr: max(webhook_proxy_leader) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No replica holds the Lease.
          description: New routes are not registered, and the self-issued certificate is not renewed.

      - alert: WebhookProxyRegistrationStale
        expr: max(webhook_proxy_registration_lag_seconds and webhook_proxy_leader == 1) > 60
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The webhook configurations are behind the routes.
          description: >-
            A change has waited {{ $value | humanizeDuration }} to be registered, and may not be enforced.
            The leader's log has the cause.

      - alert: WebhookProxySourceStale
        # Files are read only when they change.
        expr: time() - webhook_proxy_source_synced_timestamp_seconds{source!="files"} > 300
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: A replica has lost touch with the API server.
          description: >-
            {{ $labels.instance }} serves from a view of {{ $labels.source }} that is
            {{ $value | humanizeDuration }} old.

      - alert: WebhookProxyCertificateExpiring
        # The gauge is 0 until a certificate is loaded.
        expr: (webhook_proxy_certificate_expiry_timestamp_seconds > 0) - time() < 7 * 86400
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: The serving certificate has not been renewed.
          description: The certificate of {{ $labels.instance }} expires in {{ $value | humanizeDuration }}.

      - alert: WebhookProxySaturated
        expr: rate(webhook_proxy_process_cpu_seconds_total[5m]) > 0.8
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A replica is near the one core that it can use.
          description: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of a core. Add replicas."

  # These carry the tenant's namespace, so that Alertmanager can send them to the tenant.
  - name: webhook-proxy-backends
    rules:
      - alert: WebhookProxyBackendFailing
        expr: |
          sum by (namespace, route) (rate(webhook_proxy_backend_calls_total{outcome="error"}[5m]))
            / sum by (namespace, route) (rate(webhook_proxy_backend_calls_total[5m])) > 0.05
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Calls to a backend are failing.
          description: >-
            {{ $value | humanizePercentage }} of calls fail. For the cause, run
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
          summary: Writes are admitted without their webhook's answer.
          description: >-
            Calls to {{ $labels.webhook }} fail and are ignored. For the cause, run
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
          summary: A backend is slowing its namespace's writes.
          description: >-
            One call in ten to {{ $labels.namespace }}/{{ $labels.route }} takes over
            {{ $value | humanizeDuration }}.

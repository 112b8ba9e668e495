groups:
  - name: kopje
    rules:
      - alert: KopjePluginNotLoading
        expr: kopje_load_errors > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.file }} does not load. `kopje status` says why."
      - alert: KopjePluginWithoutLeader
        expr: max by (job, namespace, name) (leader_election_master_status{name!~".+/.+"} and on (job, instance) kopje_build_info) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No replica acts for plugin {{ $labels.name }}. Check that its file loads, its startup handler, and the rights to Leases."
      - alert: KopjeDown
        expr: max by (job, namespace) (max_over_time(kopje_build_info[1h])) unless max by (job, namespace) (kopje_build_info)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No replica of kopje answers, so no plugin runs."
      - alert: KopjeWatchStalled
        expr: kopje_watches{state="stalled"} > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The watch on {{ $labels.resource }} keeps failing, so changes are not seen."
      - alert: KopjeSubscriptionBlocked
        expr: kopje_subscriptions{state=~"forbidden|failed"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Plugin {{ $labels.plugin }} has a subscription that is {{ $labels.state }}. `kopje status` names the fix."
      - alert: KopjeObjectsFailing
        expr: kopje_failing_objects > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Plugin {{ $labels.plugin }} keeps failing on {{ $value }} objects. `kopje status` lists them."
      - alert: KopjePluginTrapping
        expr: rate(kopje_traps_total[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Calls of plugin {{ $labels.plugin }} panic or pass their limits."
      - alert: KopjeWebhookFailing
        expr: sum by (job, namespace, plugin, handler) (rate(kopje_calls_total{plugin!~".+/.+", cause=~"validate|mutate|convert", result=~"error|trap"}[5m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Webhook {{ $labels.handler }} of plugin {{ $labels.plugin }} fails, which may block requests."
      - alert: KopjeWebhookUnanswered
        expr: rate(kopje_webhook_requests_total{code=~"5.."}[5m]) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Webhook requests end with {{ $labels.code }}: a plugin is not loaded (503), or too slow (504)."
      - alert: KopjeWebhookNotRegistered
        expr: kopje_webhook_registration_failing > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Webhooks cannot be registered, so a policy may not apply. The log says why."
      - alert: KopjeQueueBehind
        expr: min_over_time(workqueue_depth[15m]) > 100 and on (job, instance) kopje_build_info
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Plugin {{ $labels.name }} does not keep up. Look at its call times and its limits."
      - alert: KopjeOrphanedFinalizers
        expr: kopje_orphaned_finalizers > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} objects hold the finalizer of {{ $labels.plugin }}, which is not loaded. Load it, or run `kopje retire`."
      - alert: KopjeRolloutStopped
        expr: max by (job, namespace, plugin, version, phase) (kopje_rollout_phase{phase=~"Held|Aborted"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Version {{ $labels.version }} of plugin {{ $labels.plugin }} is {{ $labels.phase }}. `kopje rollout status` says why."

{{- if include "kopje.isOn" .Values.enabled }}
{{- $name := include "kopje.name" . }}
{{- $plugins := .Values.plugins }}
{{- if gt (len (compact (list $plugins.files $plugins.configMap $plugins.volume))) 1 }}
{{- fail "set only one of plugins.files, plugins.configMap and plugins.volume" }}
{{- end }}
{{- $ports := include "kopje.ports" . | fromJson }}
{{- $selector := include "kopje.selector" . | fromJson }}

{{- /* What values of the same names are laid over. */}}
{{- $merged := dict
  "podSecurityContext" (dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault"))
  "securityContext" (dict "readOnlyRootFilesystem" true "allowPrivilegeEscalation" false "capabilities" (dict "drop" (list "ALL")))
  "livenessProbe" (dict "httpGet" (dict "path" "/healthz" "port" "health") "timeoutSeconds" 5 "failureThreshold" 6)
  "readinessProbe" (dict "httpGet" (dict "path" "/readyz" "port" "health") "timeoutSeconds" 5 "periodSeconds" 5) }}
{{- /* OpenShift refuses these ids, and fills in the namespace's own. Elsewhere it takes fsGroup to make a claim writable. */}}
{{- if not (kindIs "bool" .Values.openshift | ternary .Values.openshift (.Capabilities.APIVersions.Has "security.openshift.io/v1")) }}
{{- $_ := merge $merged.podSecurityContext (dict "runAsUser" 65532 "runAsGroup" 65532 "fsGroup" 65532) }}
{{- end }}
{{- include "kopje.overlay" (list $merged (pick .Values "podSecurityContext" "securityContext" "livenessProbe" "readinessProbe")) }}

{{- /* What values of the same names replace. */}}
{{- $rollingUpdate := dict "maxSurge" 1 "maxUnavailable" 0 }}
{{- $dnsPolicy := "" }}
{{- if .Values.hostNetwork }}
{{- /* A node's ports fit one pod, so a further pod may have nowhere to go. */}}
{{- $rollingUpdate = dict "maxSurge" 0 "maxUnavailable" 1 }}
{{- $dnsPolicy = "ClusterFirstWithHostNet" }}
{{- end }}
{{- $spread := list (dict "maxSkew" 1 "topologyKey" "kubernetes.io/hostname" "whenUnsatisfiable" "ScheduleAnyway") }}
{{- if hasKey .Values "topologySpreadConstraints" }}
{{- $spread = .Values.topologySpreadConstraints }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{ include "kopje.metadata" (dict "root" . "annotations" .Values.deploymentAnnotations) }}
spec:
  replicas: {{ .Values.replicas }}
  strategy: {{ .Values.strategy | default (dict "rollingUpdate" $rollingUpdate) | toJson }}
  {{- range $key, $value := pick .Values "revisionHistoryLimit" "minReadySeconds" }}
  {{ $key }}: {{ toJson $value }}
  {{- end }}
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      {{- $metadata := include "kopje.metadata" (dict "root" . "labels" .Values.podLabels "annotations" .Values.podAnnotations) | fromJson }}
      labels: {{ toJson $metadata.labels }}
      # Keys are read at the start.
      annotations: {{ merge (dict "checksum/public-key" (sha256sum .Values.publicKey)) ($metadata.annotations | default dict) | toJson }}
    spec:
      serviceAccountName: {{ include "kopje.serviceAccount" . | quote }}
      # The host needs its token, whatever the account says.
      automountServiceAccountToken: {{ include "kopje.isOn" .Values.automountServiceAccountToken | default "false" }}
      # A Service whose name begins with kopje would give the pod variables that look like the host's own.
      enableServiceLinks: false
      {{- with $merged.podSecurityContext }}
      securityContext: {{ toJson . }}
      {{- end }}
      containers:
        - name: kopje
          image: {{ include "kopje.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - --plugins=/etc/kopje/plugins
            - --leader-elect
            - --log-format=json
            - --health-probe-bind-address=:{{ $ports.health }}
            - --metrics-bind-address=:{{ $ports.metrics }}
            {{- range .Values.namespaces }}
            - --namespace={{ . }}
            {{- end }}
            {{- if (.Values.pluginResources).enabled }}
            - --plugin-resources
            {{- with .Values.pluginResources.selector }}
            - {{ printf "--plugin-selector=%s" . | quote }}
            {{- end }}
            {{- $tenants := .Values.pluginResources.tenants | default dict }}
            {{- range $tenants.registries | default nil | required "set pluginResources.tenants.registries to where Plugins may be pulled from, or to [\"*\"]" }}
            - {{ printf "--tenant-registry=%s" . | quote }}
            {{- end }}
            {{- range $tenants.allowedHosts }}
            - {{ printf "--tenant-allowed-host=%s" . | quote }}
            {{- end }}
            {{- range $key, $value := include "kopje.texts" (list $tenants.limits) | fromJson }}
            - {{ printf "--tenant-limit=%s=%s" $key $value | quote }}
            {{- end }}
            {{- end }}
            {{- if .Values.requireGrants }}
            - --require-grants
            {{- end }}
            {{- if .Values.publicKey }}
            - --public-key=/etc/kopje/keys/keys.pem
            {{- end }}
            {{- if .Values.webhooks.enabled }}
            - --webhook-port={{ $ports.webhooks }}
            - --webhook-service={{ $name }}:{{ .Values.webhooks.servicePort }}
            {{- if include "kopje.isOn" .Values.rbac.create }}
            - --webhook-owner={{ include "kopje.globalName" . }}:webhooks
            {{- end }}
            {{- if .Values.webhooks.certificateSecret }}
            - --webhook-cert-path=/etc/kopje/tls
            {{- end }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: KOPJE_STATE_DIR, value: /var/cache/kopje}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
            {{- if .Values.hostNetwork }}
            # Leases name their holder by this, which would be the node's name.
            - {name: HOSTNAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            {{- end }}
            {{- if .Values.registrySecret }}
            - {name: DOCKER_CONFIG, value: /etc/kopje/docker}
            {{- end }}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: {{ $ports.metrics }}}
            - {name: health, containerPort: {{ $ports.health }}}
            {{- if .Values.webhooks.enabled }}
            - {name: webhooks, containerPort: {{ $ports.webhooks }}}
            {{- end }}
          resources: {{ toJson .Values.resources }}
          {{- range $key, $value := merge (omit $merged "podSecurityContext") (pick .Values "envFrom" "startupProbe" "lifecycle") }}
          {{- with $value }}
          {{ $key }}: {{ toJson . }}
          {{- end }}
          {{- end }}
          volumeMounts:
            - {name: plugins, mountPath: /etc/kopje/plugins, readOnly: true}
            - {name: state, mountPath: /var/cache/kopje}
            {{- if .Values.publicKey }}
            - {name: keys, mountPath: /etc/kopje/keys, readOnly: true}
            {{- end }}
            {{- if .Values.registrySecret }}
            - {name: docker, mountPath: /etc/kopje/docker, readOnly: true}
            {{- end }}
            {{- if .Values.webhooks.certificateSecret }}
            - {name: tls, mountPath: /etc/kopje/tls, readOnly: true}
            {{- end }}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
        {{- range .Values.extraContainers }}
        - {{ toJson . }}
        {{- end }}
      volumes:
        {{- $directory := $plugins.volume | default (dict "configMap" (dict "name" ($plugins.configMap | default (printf "kopje-files-%s-plugins" $name)))) }}
        - {{ merge (dict "name" "plugins") $directory | toJson }}
        {{- /* Helm merges the default emptyDir into whatever else is given. */}}
        - {{ merge (dict "name" "state") (omit .Values.stateVolume "emptyDir" | default .Values.stateVolume) | toJson }}
        {{- if .Values.publicKey }}
        - {name: keys, configMap: {name: kopje-files-{{ $name }}-keys}}
        {{- end }}
        {{- with .Values.registrySecret }}
        - {name: docker, secret: {secretName: {{ quote . }}, items: [{key: .dockerconfigjson, path: config.json}]}}
        {{- end }}
        {{- with .Values.webhooks.certificateSecret }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
      {{- with $spread }}
      topologySpreadConstraints:
        {{- range . }}
        - {{ hasKey . "labelSelector" | ternary . (merge (dict "labelSelector" (dict "matchLabels" $selector)) .) | toJson }}
        {{- end }}
      {{- end }}
      {{- $pullSecrets := list }}
      {{- range concat (.Values.image.pullSecrets | default list) (.Values.imagePullSecrets | default list) }}
      {{- $pullSecrets = append $pullSecrets (kindIs "string" . | ternary (dict "name" .) .) }}
      {{- end }}
      {{- with uniq $pullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- with .Values.dnsPolicy | default $dnsPolicy }}
      dnsPolicy: {{ . }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector: {{ include "kopje.texts" (list .) }}
      {{- end }}
      {{- if hasKey .Values "terminationGracePeriodSeconds" }}
      terminationGracePeriodSeconds: {{ toJson .Values.terminationGracePeriodSeconds }}
      {{- end }}
      {{- range $key := list "initContainers" "hostNetwork" "dnsConfig" "hostAliases" "tolerations" "affinity" "priorityClassName" "runtimeClassName" "schedulerName" }}
      {{- with index $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
{{- end }}

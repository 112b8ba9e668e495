# With false, the chart makes nothing. A parent chart can name this as the dependency's condition.
enabled: true

# Stands for "kopje" in the objects' names and in the selector, so choose it before installing.
nameOverride: ""
# The objects' name, whatever the release's is.
fullnameOverride: ""
# For all of the chart's objects and its pods. The chart's own four labels cannot be replaced.
commonLabels: {}
commonAnnotations: {}

image:
  # Goes before the repository, if that names no registry itself.
  registry: ""
  # Where you have pushed the image of `cargo xtask image`. A released chart names the release's own.
  repository: ""
  # By default the chart's appVersion.
  tag: ""
  # Such as sha256:…, which then decides what is pulled.
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []
# Added to image.pullSecrets. Each is a name, or {name: …}.
imagePullSecrets: []

replicas: 2

# The plugin directory. Set at most one of the three.
plugins:
  # Files by name, such as a YAML that names a source. The chart puts them into a ConfigMap.
  files: {}
  # The name of a ConfigMap of yours. Begin it with kopje-files-, so that no plugin can change it.
  configMap: ""
  # Any volume, such as {persistentVolumeClaim: {claimName: plugins}}.
  volume: {}

pluginResources:
  # Also runs the cluster's Plugin and ClusterPlugin objects. The host may then impersonate every ServiceAccount in
  # the namespaces that it watches, which is as much power as the strongest of those has.
  enabled: false
  # With false, apply deploy/crds yourself, or let another release install them. They outlast `helm uninstall`.
  installCRDs: true
  # A label selector for the objects that this release runs.
  selector: ""
  # Lets only those who may impersonate a ServiceAccount name it in a Plugin. It takes Kubernetes 1.30.
  admissionPolicy: true
  # What a Plugin may ask for.
  tenants:
    # Required. Each is a registry with or without a path, such as registry.example.com/teams, or "*" for any.
    registries: []
    # A Plugin's allowedHosts must be within these.
    allowedHosts: []
    # The highest values of its limits, such as {totalMemory: 256Mi}. By default their defaults.
    limits: {}

# The namespaces to watch. With any, the host gets Roles in those and no ClusterRole, unless webhooks need one.
namespaces: []

serviceAccount:
  create: true
  # By default the objects' name, or "default" if the chart does not create it.
  name: ""
  labels: {}
  annotations: {}
  # The pod's own setting, below, wins over this one.
  # automountServiceAccountToken: false
# Without the token, mount other credentials for the host.
automountServiceAccountToken: true

rbac:
  # With false, the chart makes no roles or bindings, not even for the host's own state.
  create: true
  # What the plugins need, as rules of a Role; `kopje rbac` prints them. They apply in the namespaces above, or in all.
  rules: []

# Refuses a plugin whose YAML has neither grants nor a serviceAccount.
requireGrants: false
# One or more public keys in PEM. With any, only plugins signed with one load.
publicKey: ""
# A Secret of type kubernetes.io/dockerconfigjson, for pulling plugins.
registrySecret: ""

webhooks:
  # This lets the host write webhook configurations, which is as much power as an administrator has.
  enabled: false
  port: 9443
  servicePort: 443
  # A Secret with tls.crt, tls.key and ca.crt, as cert-manager makes. By default the host makes its own.
  certificateSecret: ""
  # The CRDs that plugins convert, such as doors.examples.kopje.dev.
  convertedCRDs: []

monitoring:
  # Both need the Prometheus operator's CRDs.
  serviceMonitor: false
  prometheusRule: false
  # A ConfigMap with the label grafana_dashboard, for Grafana's sidecar.
  dashboard: false
  # For those three objects.
  labels: {}

# The state folder. With an emptyDir, a new pod compiles and pulls again.
stateVolume:
  emptyDir: {sizeLimit: 2Gi}

# Further flags of `kopje run`, and variables such as OTEL_EXPORTER_OTLP_ENDPOINT.
extraArgs: []
env: []
envFrom: []
extraVolumes: []
extraVolumeMounts: []

# Passed on as they are, so each needs a securityContext of its own.
initContainers: []
extraContainers: []
# Further manifests, in a list or by name. Each is a map or a string, and is rendered as a template.
# extraObjects: []

# The limit must cover the caches and each plugin's totalMemory, which is 2Gi by default.
# Compiling a plugin in Python or TypeScript takes several hundred MiB for a moment.
resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 4Gi}

# On OpenShift the pod names no user or group, and is given the namespace's. With auto, the cluster's APIs tell.
openshift: auto

# What you give for these four is laid over the defaults shown. A null removes a field, or the whole.
# podSecurityContext:
#   runAsNonRoot: true
#   seccompProfile: {type: RuntimeDefault}
#   # Not on OpenShift:
#   runAsUser: 65532
#   runAsGroup: 65532
#   fsGroup: 65532
# securityContext:
#   readOnlyRootFilesystem: true
#   allowPrivilegeEscalation: false
#   capabilities: {drop: [ALL]}
# livenessProbe: {httpGet: {path: /healthz, port: health}, timeoutSeconds: 5, failureThreshold: 6}
# readinessProbe: {httpGet: {path: /readyz, port: health}, timeoutSeconds: 5, periodSeconds: 5}
startupProbe: {}
lifecycle: {}

# The pod's ports, beside webhooks.port. With hostNetwork they are the node's, and must be free there.
ports:
  metrics: 8080
  health: 8081
hostNetwork: false
# With hostNetwork, ClusterFirstWithHostNet by default.
dnsPolicy: ""
dnsConfig: {}
hostAliases: []

service:
  labels: {}
  annotations: {}

networkPolicy:
  # Closes all of the pod's ports but those for metrics, health and webhooks.
  enabled: false
  # The peers that may reach metrics and health, and those that may reach webhooks. By default any.
  monitoringFrom: []
  webhooksFrom: []
  # Further rules, such as for the port of an extra container.
  extraIngress: []
  # With any rules, the pod reaches only what they allow. Include DNS, the API server and the plugins' registries.
  egress: []

podDisruptionBudget:
  enabled: true

# By default a new pod is ready before an old one stops. With hostNetwork, one old pod stops first.
strategy: {}
deploymentAnnotations: {}
# Kubernetes' defaults apply to these three.
# revisionHistoryLimit: 10
# minReadySeconds: 0
# terminationGracePeriodSeconds: 30

podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
runtimeClassName: ""
schedulerName: ""
# Yours replace the default shown. One without a labelSelector counts the release's pods.
# topologySpreadConstraints:
#   - {maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway}

enabled: true
nameOverride: ""
fullnameOverride: ""
commonLabels: {}
commonAnnotations: {}
image:
  registry: ""
  repository: ""
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []
imagePullSecrets: []
replicas: 2
plugins:
  files: {}
  configMap: ""
  volume: {}
pluginResources:
  enabled: false
  installCRDs: true
  selector: ""
  admissionPolicy: true
  tenants:
    registries: []
    allowedHosts: []
    limits: {}
namespaces: []
serviceAccount:
  create: true
  name: ""
  labels: {}
  annotations: {}
automountServiceAccountToken: true
rbac:
  create: true
  rules: []
requireGrants: false
publicKey: ""
registrySecret: ""
webhooks:
  enabled: false
  port: 9443
  servicePort: 443
  certificateSecret: ""
  convertedCRDs: []
monitoring:
  serviceMonitor: false
  prometheusRule: false
  dashboard: false
  labels: {}
stateVolume:
  emptyDir: {sizeLimit: 2Gi}
extraArgs: []
env: []
envFrom: []
extraVolumes: []
extraVolumeMounts: []
initContainers: []
extraContainers: []
resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 4Gi}
openshift: auto
startupProbe: {}
lifecycle: {}
ports:
  metrics: 8080
  health: 8081
hostNetwork: false
dnsPolicy: ""
dnsConfig: {}
hostAliases: []
service:
  labels: {}
  annotations: {}
networkPolicy:
  enabled: false
  monitoringFrom: []
  webhooksFrom: []
  extraIngress: []
  egress: []
podDisruptionBudget:
  enabled: true
strategy: {}
deploymentAnnotations: {}
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
runtimeClassName: ""
schedulerName: ""

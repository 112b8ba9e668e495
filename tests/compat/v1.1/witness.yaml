# Every key that this release has added. The test fills in what is between braces.
source: oci://{{registry}}/compat/witness:1
imagePullSecrets: [{name: login}]
name: witness
paused: false
resident: false
onRestore: resume
rollout:
  steps:
    - {selector: {matchLabels: {tier: test}, matchExpressions: [{key: life, operator: Exists}]}, for: 10m, minObjects: 2}
    - {percent: 50}
maxDeletions: 20
grants:
  - {apiGroups: ["*"], resources: ["*"], verbs: ["*", validate]}
allowedHosts: ["tcp://127.0.0.1:{{port}}", "*.example.com"]
env:
  PORT: "{{port}}"
  CERTIFICATE: {valueFrom: {env: CERTIFICATE, secret: false}}
  KEY: {valueFrom: {env: KEY}}
limits:
  httpRequestsPerSecond: 100
  connections: 8
  instances: 1
  folderSize: 1Mi

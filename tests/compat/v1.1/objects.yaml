# Each kind of object that a user writes, with every key. The test has the API server check them strictly.
apiVersion: kopje.dev/v1alpha1
kind: Plugin
metadata:
  name: sample
  namespace: default
  annotations:
    kopje.dev/rollout: '{"action":"promoteFully","since":"2026-12-31T10:00:00Z"}'
spec:
  source: oci://registry.example.com/team/sample:1
  refresh: 1h
  imagePullSecrets: [{name: login}]
  serviceAccount: team
  config: {word: hello, password: {valueFrom: {secretKeyRef: {name: login, key: password}}}}
  env: {WORD: hello}
  grants: [{apiGroups: [""], resources: [configmaps], verbs: [get], namespaces: [default]}]
  allowedHosts: [api.example.com]
  limits: {memory: 64Mi, connections: 8}
  paused: true
  resident: true
  onUnload: release
  onRestore: resume
  takeOver: {from: kopf, prefix: old.example.com, finalizer: old.example.com/finalizer}
  rollout: {steps: [{selector: {matchLabels: {tier: test}}, for: 10m, minObjects: 2}, {percent: 50}]}
  maxDeletions: 20
---
apiVersion: kopje.dev/v1alpha1
kind: ClusterPlugin
metadata: {name: sample}
spec:
  source: oci://registry.example.com/team/sample:1
  name: another
  serviceAccount: default/team
  folders: [{path: /etc/templates, mountPath: /templates, writable: false}]
---
apiVersion: kopje.dev/v1alpha1
kind: PluginQuery
metadata: {name: sample, namespace: default}
spec: {object: {resource: things, namespace: default, name: a}}
---
apiVersion: kopje.dev/v1alpha1
kind: ClusterPluginQuery
metadata: {name: sample}
spec: {}

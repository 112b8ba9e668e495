name: reloader
config:
  # At least 32 random characters, from a Secret in the host's state namespace.
  key: {valueFrom: {secretKeyRef: {name: reloader, key: key}}}
grants:
  - {apiGroups: [apps], resources: [deployments], verbs: [watch, patch]}
  - {apiGroups: [""], resources: [configmaps, secrets], verbs: [get, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}

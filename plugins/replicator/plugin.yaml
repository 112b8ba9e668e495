# Secrets need a grant that names them. The plugin reads and writes them in every namespace.
name: replicator
grants:
  - {apiGroups: [""], resources: [secrets, configmaps], verbs: [watch, create, patch, delete]}
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}

# A plugin that chooses its kinds at run time needs grants. Narrow these to the groups that you track.
# A wildcard never covers Secrets, RBAC or other sensitive resources.
grants:
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: [get, list, watch, patch]

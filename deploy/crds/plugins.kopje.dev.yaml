apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: plugins.kopje.dev
spec:
  group: kopje.dev
  names:
    kind: Plugin
    plural: plugins
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      priority: 0
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      priority: 0
      type: string
    - jsonPath: .status.version
      name: Version
      priority: 0
      type: string
    - jsonPath: .status.objects
      name: Objects
      priority: 0
      type: integer
    - jsonPath: .status.failingObjects
      name: Failing
      priority: 0
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      priority: 0
      type: date
    - jsonPath: .status.leader
      name: Leader
      priority: 1
      type: string
    - jsonPath: .status.digest
      name: Digest
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A WebAssembly operator that a kopje host runs, with the rights of a
          ServiceAccount of this namespace.
        properties:
          metadata:
            properties:
              name:
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                type: string
            type: object
          spec:
            description: The plugin's settings, as in a YAML beside a .wasm.
            properties:
              allowedHosts:
                description: The servers that it may connect to.
                items:
                  type: string
                type: array
              config:
                description: "What the plugin reads as its config. Any value in it may be {valueFrom: ...}."
                type: object
                x-kubernetes-preserve-unknown-fields: true
              env:
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                description: Its environment variables.
                type: object
              grants:
                description: The plugin's only rights.
                items:
                  description: Like a rule of a Role.
                  properties:
                    apiGroups:
                      description: Without a version, or "" for the core group.
                      items:
                        type: string
                      type: array
                    namespaces:
                      description: "If left out: all, and cluster-scoped objects too."
                      items:
                        pattern: ^(\*|[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)$
                        type: string
                      type: array
                    resources:
                      description: Plurals, such as pods or deployments/scale.
                      items:
                        type: string
                      type: array
                    verbs:
                      description: RBAC's verbs, and validate, mutate or convert for webhooks.
                      items:
                        enum:
                        - get
                        - list
                        - watch
                        - create
                        - update
                        - patch
                        - delete
                        - "*"
                        - validate
                        - mutate
                        - convert
                        type: string
                      type: array
                  required:
                  - apiGroups
                  - resources
                  - verbs
                  type: object
                type: array
              imagePullSecrets:
                description: >-
                  Secrets with the source's login. By default the host's own is used, except for
                  a Plugin.
                items:
                  properties:
                    name:
                      description: >-
                        Of a Secret of type kubernetes.io/dockerconfigjson, in the Plugin's namespace
                        or the host's.
                      type: string
                  required:
                  - name
                  type: object
                type: array
              limits:
                description: How much of the host it may take.
                properties:
                  compileTime:
                    description: For compiling the component.
                    pattern: ^ *([0-9.]+ *[a-zA-Zµ]+ *)+$
                    type: string
                  concurrentCalls:
                    description: How many objects are worked on at once.
                    minimum: 1
                    pattern: ^[0-9]+$
                    x-kubernetes-int-or-string: true
                  connections:
                    description: How many connections it has open at once.
                    minimum: 1
                    pattern: ^[0-9]+$
                    x-kubernetes-int-or-string: true
                  cpuTime:
                    description: Of one call, or between two waits of a daemon.
                    pattern: ^ *([0-9.]+ *[a-zA-Zµ]+ *)+$
                    type: string
                  daemons:
                    description: How many daemons run at once.
                    minimum: 1
                    pattern: ^[0-9]+$
                    x-kubernetes-int-or-string: true
                  folderSize:
                    description: Of all that is in its writable folders. By default there is no limit.
                    pattern: ^[0-9.]+ *([kKmMgGtTpPeE][iI]?)?[bB]?$
                    x-kubernetes-int-or-string: true
                  httpRequestsPerSecond:
                    description: HTTP requests and new connections, to its allowed hosts.
                    minimum: 1
                    pattern: ^[0-9]+$
                    x-kubernetes-int-or-string: true
                  instances:
                    description: How many instances of a resident plugin run blocking handlers side by side.
                    minimum: 1
                    pattern: ^[0-9]+$
                    x-kubernetes-int-or-string: true
                  logPerSecond:
                    description: Of its own log lines, and as much again of the host's lines about it.
                    pattern: ^[0-9.]+ *([kKmMgGtTpPeE][iI]?)?[bB]?$
                    x-kubernetes-int-or-string: true
                  memory:
                    description: Of one call.
                    pattern: ^[0-9.]+ *([kKmMgGtTpPeE][iI]?)?[bB]?$
                    x-kubernetes-int-or-string: true
                  requestsPerSecond:
                    description: To the API server.
                    minimum: 1
                    pattern: ^[0-9]+$
                    x-kubernetes-int-or-string: true
                  storeMemory:
                    description: In the store and the memos, and as much again in the indexes.
                    pattern: ^[0-9.]+ *([kKmMgGtTpPeE][iI]?)?[bB]?$
                    x-kubernetes-int-or-string: true
                  subscriptions:
                    description: Made at load or at run time.
                    minimum: 1
                    pattern: ^[0-9]+$
                    x-kubernetes-int-or-string: true
                  totalMemory:
                    description: Of all calls and daemons together.
                    pattern: ^[0-9.]+ *([kKmMgGtTpPeE][iI]?)?[bB]?$
                    x-kubernetes-int-or-string: true
                  wallTime:
                    description: Of one call, its requests included.
                    pattern: ^ *([0-9.]+ *[a-zA-Zµ]+ *)+$
                    type: string
                  watches:
                    description: The distinct streams that its subscriptions need.
                    minimum: 1
                    pattern: ^[0-9]+$
                    x-kubernetes-int-or-string: true
                type: object
              maxDeletions:
                description: >-
                  A new version that is about to delete more objects than this is held for `kopje
                  rollout promote`.
                minimum: 0
                type: integer
              onRestore:
                description: >-
                  What becomes of an object that comes back from a backup with the plugin's
                  record and a new UID.
                enum:
                - create
                - resume
                type: string
              onUnload:
                description: What becomes of the plugin's records and finalizers when its file is removed.
                enum:
                - keep
                - release
                type: string
              paused:
                description: With true, its handlers wait. What is owed meanwhile runs when this is removed.
                type: boolean
              refresh:
                description: How often the source's tag is looked at again. By default 1m.
                pattern: ^ *([0-9.]+ *[a-zA-Zµ]+ *)+$
                type: string
              resident:
                description: >-
                  Whether its instance is kept, with its globals and connections. By default as
                  it declares.
                type: boolean
              rollout:
                description: >-
                  Gives a new version some objects first, and rolls it back if it is worse than
                  the old one.
                properties:
                  steps:
                    description: >-
                      Each adds objects to those of the steps before it. After the last, the new
                      version has all.
                    items:
                      properties:
                        for:
                          description: How long it lasts at least. Without this it waits for `kopje rollout promote`.
                          pattern: ^ *([0-9.]+ *[a-zA-Zµ]+ *)+$
                          type: string
                        minObjects:
                          description: >-
                            On how many objects the new version must have succeeded for the step to end by
                            itself. By default 1.
                          minimum: 0
                          type: integer
                        percent:
                          description: The share of all objects, chosen by their UIDs.
                          maximum: 100
                          minimum: 1
                          type: integer
                        selector:
                          description: The objects with these labels, in place of a percent.
                          properties:
                            matchExpressions:
                              items:
                                properties:
                                  key:
                                    type: string
                                  operator:
                                    description: In, NotIn, Exists or DoesNotExist.
                                    type: string
                                  values:
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              type: object
                          type: object
                      type: object
                    type: array
                required:
                - steps
                type: object
              serviceAccount:
                description: The ServiceAccount of this namespace that it runs as.
                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                type: string
              source:
                description: Where the component is pulled from, in place of a NAME.wasm.
                pattern: ^oci://
                type: string
              takeOver:
                description: Counts the objects that another framework has handled as handled.
                properties:
                  finalizer:
                    description: Its finalizer, if not the usual one.
                    type: string
                  from:
                    description: The framework.
                    enum:
                    - kopf
                    type: string
                  prefix:
                    description: Of its annotations, if not the usual one.
                    type: string
                required:
                - from
                type: object
            required:
            - source
            - serviceAccount
            type: object
          status:
            default:
              observedGeneration: -1
            description: What has become of the plugin.
            properties:
              conditions:
                description: >-
                  Ready is true while this spec runs. Progressing is true while the host tries,
                  and Stalled when only an edit can help.
                items:
                  properties:
                    lastTransitionTime:
                      description: When its status last changed.
                      type: string
                    message:
                      description: Why, such as the load error.
                      type: string
                    observedGeneration:
                      description: The generation that it is about.
                      type: integer
                    reason:
                      description: Why, in one word.
                      type: string
                    status:
                      description: True or False.
                      type: string
                    type:
                      description: Ready, Progressing or Stalled.
                      type: string
                  required:
                  - type
                  - status
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              digest:
                description: The digest of the artifact that runs.
                type: string
              failingObjects:
                description: How many of those have a handler or a write that fails.
                type: integer
              id:
                description: Its name in its finalizer and its records, after kopje.dev/.
                type: string
              leader:
                description: The replica that runs it.
                type: string
              objects:
                description: How many objects it follows.
                type: integer
              observedGeneration:
                description: The generation that this is about.
                type: integer
              replicas:
                description: How many replicas have it loaded.
                type: integer
              rollout:
                description: The latest rollout.
                properties:
                  deletions:
                    description: How many deletions have counted towards that.
                    minimum: 0
                    type: integer
                  guarded:
                    description: Whether maxDeletions still applies.
                    type: boolean
                  message:
                    description: What it waits for, or why it was held or aborted.
                    type: string
                  newVersion:
                    type: string
                  objects:
                    description: How many objects the steps so far give to the new version.
                    minimum: 0
                    type: integer
                  oldVersion:
                    type: string
                  phase:
                    description: Progressing, Held, Aborted or Complete.
                    enum:
                    - Progressing
                    - Held
                    - Aborted
                    - Complete
                    type: string
                  reason:
                    description: "Why it was aborted: Failures, Trap, Loop or Requested."
                    type: string
                  settled:
                    description: Whether it has come to every object since the last step.
                    type: boolean
                  since:
                    description: When its phase or step last changed.
                    type: string
                  started:
                    type: string
                  step:
                    description: Counted from 1. Left out after the last.
                    minimum: 0
                    type: integer
                  steps:
                    minimum: 0
                    type: integer
                  succeeded:
                    description: On how many of those it has succeeded.
                    minimum: 0
                    type: integer
                type: object
              version:
                description: The version that runs.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}

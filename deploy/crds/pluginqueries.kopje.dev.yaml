apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: pluginqueries.kopje.dev
spec:
  group: kopje.dev
  names:
    kind: PluginQuery
    plural: pluginqueries
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A question of `kopje status` or `kopje why` about the Plugins of this
          namespace. It lasts a few seconds.
        properties:
          spec:
            description: What `kopje status` or `kopje why` asks.
            properties:
              object:
                description: The object to explain. Without one, the question is about the plugins.
                properties:
                  name:
                    description: The object's name.
                    type: string
                  namespace:
                    description: Ignored for a cluster-scoped resource.
                    type: string
                  resource:
                    description: As kubectl takes it.
                    type: string
                required:
                - resource
                - namespace
                - name
                type: object
            type: object
          status:
            description: What the hosts say.
            properties:
              answers:
                additionalProperties:
                  properties:
                    error:
                      description: Why there is none.
                      type: string
                    json:
                      description: What the command prints as JSON.
                      type: string
                    replicas:
                      description: The replicas of the same host, whose answers are also to come.
                      items:
                        type: string
                      type: array
                  type: object
                description: By replica.
                type: object
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}

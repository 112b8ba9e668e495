apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: widgets.examples.kopje.dev
spec:
  group: examples.kopje.dev
  names: {kind: Widget, plural: widgets, singular: widget}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Number, type: integer, jsonPath: .spec.n}
        - {name: Echo, type: integer, jsonPath: .status.echo}
        - {name: Version, type: string, jsonPath: .status.version}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                # Quoted, or kubectl would read it as false.
                "n": {type: integer}
                data: {x-kubernetes-preserve-unknown-fields: true}
            status:
              type: object
              properties:
                echo: {type: integer}
                version: {type: string}

apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: parents.examples.kopje.dev
spec:
  group: examples.kopje.dev
  names: {kind: Parent, plural: parents, singular: parent}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Foo, type: string, jsonPath: .spec.childFoo}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                childFoo: {type: string}
            status:
              type: object
              description: A Parent reports nothing.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: children.examples.kopje.dev
spec:
  group: examples.kopje.dev
  names: {kind: Child, plural: children, singular: child}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Foo, type: string, jsonPath: .spec.childFoo}
        - {name: Runs, type: integer, jsonPath: .status.runs}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                childFoo: {type: string}
            status:
              type: object
              properties:
                runs: {type: integer}

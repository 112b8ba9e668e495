apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: batches.examples.kopje.dev
spec:
  group: examples.kopje.dev
  names: {kind: Batch, plural: batches, singular: batch}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Count, type: integer, jsonPath: .spec.count}
        - {name: Deleted, type: integer, jsonPath: .status.deleted}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                count: {type: integer, minimum: 0, maximum: 1000}
                namespace: {type: string, maxLength: 63, pattern: "^([a-z0-9]([-a-z0-9]*[a-z0-9])?)?$"}
            status:
              type: object
              properties:
                children: {type: object, additionalProperties: {type: string}}
                deleted: {type: integer}

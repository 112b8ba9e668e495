apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tenants.examples.kopje.dev
spec:
  group: examples.kopje.dev
  names: {kind: Tenant, plural: tenants, singular: tenant}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Namespaces, type: string, jsonPath: .status.namespaces}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            metadata:
              type: object
              properties:
                # The name becomes a label's value.
                name: {type: string, maxLength: 63}
            spec:
              type: object
              properties:
                namespaces:
                  type: array
                  items: {type: string, maxLength: 63, pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"}
            status:
              type: object
              properties:
                namespaces:
                  type: object
                  additionalProperties: {type: string, enum: [Watching, Forbidden]}

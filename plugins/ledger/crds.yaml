apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: accounts.examples.kopje.dev
spec:
  group: examples.kopje.dev
  names: {kind: Account, plural: accounts, singular: account}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Balance, type: integer, jsonPath: .spec.balance}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                balance: {type: integer}
                note: {type: string}
                failUntil: {type: string, format: date-time}
            status:
              type: object
              description: The ledger keeps its progress in its record, and nothing here.

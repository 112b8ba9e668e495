apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sensors.examples.kopje.dev
spec:
  group: examples.kopje.dev
  names: {kind: Sensor, plural: sensors, singular: sensor}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Zone, type: string, jsonPath: .spec.zone}
        - {name: Samples, type: integer, jsonPath: .status.samples}
        - {name: Neighbours, type: string, jsonPath: .status.neighbours}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [zone]
              properties:
                zone: {type: string}
                periodSeconds: {type: integer, minimum: 1, default: 5}
            status:
              type: object
              properties:
                samples: {type: integer}
                neighbours: {type: array, items: {type: string}}

apiVersion: examples.kopje.dev/v1
kind: Sensor
metadata:
  name: door
spec:
  zone: hall
  periodSeconds: 1
---
apiVersion: examples.kopje.dev/v1
kind: Sensor
metadata:
  name: window
spec:
  zone: hall

apiVersion: examples.kopje.dev/v1
kind: Batch
metadata:
  name: night
spec:
  count: 3

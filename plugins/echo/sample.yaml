apiVersion: examples.kopje.dev/v1
kind: Widget
metadata:
  name: first
spec:
  "n": 42

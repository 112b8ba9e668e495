apiVersion: examples.kopje.dev/v1
kind: PodPolicy
metadata:
  name: web
spec:
  selector:
    matchLabels: {app: web}

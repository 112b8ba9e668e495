apiVersion: examples.kopje.dev/v1
kind: Parent
metadata:
  name: pair
spec:
  childFoo: first

apiVersion: examples.kopje.dev/v1
kind: Tracker
metadata:
  name: shop
spec:
  resources: [widgets.examples.kopje.dev, "*.shop.test"]

apiVersion: examples.kopje.dev/v1
kind: Tenant
metadata:
  name: shop
spec:
  namespaces: [shop-dev, shop-live]

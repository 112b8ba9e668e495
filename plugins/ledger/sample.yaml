apiVersion: examples.kopje.dev/v1
kind: Account
metadata:
  name: shop
spec:
  balance: 100
  note: opening balance

apiVersion: v2
name: kopje
description: Runs Kubernetes operators written as WebAssembly components
type: application
version: 1.1.0
appVersion: 1.1.0
kubeVersion: ">=1.28.0-0"

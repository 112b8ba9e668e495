apiVersion: v1
kind: Pod
metadata:
  name: logged
  labels: {app: web}
spec:
  containers:
    - {name: main, image: "busybox:1.37", command: [sleep, "3600"]}

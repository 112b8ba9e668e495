"""The echo workload as most kopf operators are written: blocking, and with a child made by the Kubernetes client."""

from typing import Any

import kopf
import kubernetes


@kopf.on.create("widgets.examples.kopje.dev")
@kopf.on.update("widgets.examples.kopje.dev")
def echo(namespace: str, spec: kopf.Spec, reason: kopf.Reason, patch: kopf.Patch, **_: Any) -> None:
    if reason is kopf.Reason.CREATE:
        child = {"metadata": {"labels": {"benchmark": "child"}}, "data": dict(spec["data"])}
        kopf.adopt(child)
        kubernetes.client.CoreV1Api().create_namespaced_config_map(namespace, child)
    patch.status.update({"echo": spec["n"], "version": "1"})

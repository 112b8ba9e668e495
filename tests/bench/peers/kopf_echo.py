"""The echo workload as a kopf operator, with async handlers that post no Events."""

from typing import Any

import kopf


@kopf.on.startup()
async def configure(settings: kopf.OperatorSettings, **_: Any) -> None:
    settings.posting.enabled = False


@kopf.on.create("widgets.examples.kopje.dev")
@kopf.on.update("widgets.examples.kopje.dev")
async def echo(spec: kopf.Spec, patch: kopf.Patch, **_: Any) -> None:
    patch.status.update({"echo": spec["n"], "version": "1"})

"""The echo workload as a kopf operator, with async handlers that post no Events."""

import os
from typing import Any

import kopf

RESOURCE = f"{os.environ.get('PLURAL', 'widgets')}.examples.kopje.dev"


@kopf.on.startup()
async def configure(settings: kopf.OperatorSettings, **_: Any) -> None:
    settings.posting.enabled = False


@kopf.on.create(RESOURCE)
@kopf.on.update(RESOURCE)
async def echo(spec: kopf.Spec, patch: kopf.Patch, **_: Any) -> None:
    patch.status.update({"echo": spec["n"], "version": "1"})

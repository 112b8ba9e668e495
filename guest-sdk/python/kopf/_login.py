"""Logging in. The host has the credentials, so this only points the operator's clients at it."""

import os
import sys
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


@dataclass(frozen=True, kw_only=True)
class _Context:
    server: str
    priority: int = 0
    default_namespace: str | None = None
    expiration: datetime | None = None


@dataclass(frozen=True, kw_only=True)
class ConnectionInfo(_Context):
    ca_path: str | None = None
    ca_data: str | bytes | None = None
    insecure: bool | None = None
    username: str | None = None
    password: str | None = None
    scheme: str | None = None
    token: str | None = None
    certificate_path: str | None = None
    certificate_data: str | bytes | None = None
    private_key_path: str | None = None
    private_key_data: str | bytes | None = None
    proxy_url: str | None = None
    trust_env: bool = False

    def as_aiohttp_basic_auth(self) -> Any:
        return sys.modules["aiohttp"].BasicAuth(self.username, self.password) if self.username else None

    def as_http_headers(self) -> dict[str, str]:
        return {"Authorization": f"{self.scheme or 'Bearer'} {self.token}"} if self.token else {}

    def as_ssl_context(self) -> Any:
        import ssl

        return ssl.create_default_context(cafile=self.ca_path)


@dataclass(frozen=True, kw_only=True)
class AiohttpSession(_Context):
    aiohttp_session: Any


def login_with_service_account(**_: Any) -> ConnectionInfo:
    return ConnectionInfo(
        server=f"https://{os.environ['KUBERNETES_SERVICE_HOST']}:{os.environ['KUBERNETES_SERVICE_PORT']}",
        ca_path=str(_ACCOUNT / "ca.crt"),
        token=(_ACCOUNT / "token").read_text().strip(),
        default_namespace=(_ACCOUNT / "namespace").read_text().strip(),
    )


login_with_kubeconfig = login_via_pykube = login_with_service_account


def _configure(client: str) -> ConnectionInfo:
    """Some operators count on kopf to load their client's configuration."""
    if client in sys.modules:
        __import__(f"{client}.config").config.load_incluster_config()
    return login_with_service_account()


def login_via_client(**_: Any) -> ConnectionInfo:
    return _configure("kubernetes")


async def login_via_async_client(**_: Any) -> ConnectionInfo:
    return _configure("kubernetes_asyncio")

"""The types of admission. The host serves the webhooks, so a server or a tunnel only keeps its options."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, Literal

Operation = Literal["CREATE", "UPDATE", "DELETE", "CONNECT"]
Headers = dict[str, str]
SSLPeer = dict[str, Any]
UserInfo = dict[str, Any]
WebhookClientConfig = dict[str, Any]
WebhookClientConfigService = dict[str, Any]
WebhookFn = Callable[..., Awaitable[dict[str, Any]]]
WebhookServerProtocol = Callable[[WebhookFn], AsyncIterator[WebhookClientConfig]]


class WebhookServer:
    DEFAULT_HOST: str | None = None

    def __init__(self, **options: Any) -> None:
        vars(self).update(options)


class WebhookK3dServer(WebhookServer):
    DEFAULT_HOST = "host.k3d.internal"


class WebhookMinikubeServer(WebhookServer):
    DEFAULT_HOST = "host.minikube.internal"


class WebhookDockerDesktopServer(WebhookServer):
    DEFAULT_HOST = "host.docker.internal"


class WebhookAutoServer(WebhookServer):
    pass


class WebhookNgrokTunnel(WebhookServer):
    pass


class WebhookAutoTunnel(WebhookServer):
    pass

"""kopf's test runner, which a plugin does not have."""


class KopfRunner:
    def __init__(self, *_: object, **__: object) -> None:
        raise RuntimeError("KopfRunner needs kopf itself; test the plugin with `kopje test`")

"""Uses every trigger and every kind of request, as its neighbours do in Rust and TypeScript."""

import kopje

THINGS = ("test.kopje.dev", "v1", "things")
DOORS = "doors.v2.examples.kopje.dev"

kopje.needs("configmaps", ["get", "list", "create", "update", "patch", "delete"])
kopje.counter("denials_total", "Doors that were refused.", ["why"])


@kopje.on.startup()
def start(store, **kwargs):
    store.word = kopje.config().get("word")


@kopje.on.cleanup()
def end(logger, stopped):
    logger.info("cleanup at %s", stopped.reason)


@kopje.on.probe()
def health(store, zones):
    list(zones)  # Raises unless a probe may read it.
    return {"word": store.get("word")}


@kopje.index(*THINGS, field="spec.zone")
def zones(name, spec):
    return {spec.get("zone", ""): name}


@kopje.on.event(*THINGS)
def events(type, memo):
    memo.change("events", lambda seen: sorted({*(seen or []), type or "LISTED"}))


@kopje.on.create(*THINGS, labels={"tour": "yes"}, backoff=0.05)
def created(retry, cx, **kwargs):
    first = cx.step("first", lambda: retry)
    if retry == 0:
        raise kopje.TemporaryError("not yet")
    return {"step": first, "attempt": retry + 1, "name": kwargs["name"]}


@kopje.on.update(*THINGS, field="spec.size", new=kopje.PRESENT)
def resized(old, new, diff):
    return {"old": old, "new": new, "differences": len(diff)}


def note(memo, handler, old, new):
    """Changes the memo as code for kopf does: through an attribute, and in place."""
    if not hasattr(memo, "changes"):
        memo.changes = {}
    memo.changes.setdefault(handler, []).append(f"{old or '-'}>{new or '-'}")
    return memo["changes"][handler]


@kopje.on.update(*THINGS, field="spec.colour", value="red")
def red(memo, handler, old, new):
    return note(memo, handler, old, new)


@kopje.on.field(*THINGS, field=("spec", "colour"))
def coloured(memo, handler, old, new):
    return note(memo, handler, old, new)


@kopje.on.field(*THINGS, field="spec.colour", old="red", new="blue")
def cooled(memo, handler, old, new):
    return note(memo, handler, old, new)


@kopje.on.create(*THINGS, field="spec.colour")
def painted(new):
    return new


@kopje.on.create(*THINGS, names="paint")
@kopje.on.update(*THINGS, names="paint")
def merged(reason):
    return {reason: True}


@kopje.on.create(*THINGS, where={"metadata.labels.stack": {"first", "both"}}, id="stacked")
@kopje.on.update(*THINGS, field="spec.colour", id="restacked")
def apart(reason):
    return reason


@kopje.on.create(*THINGS, labels={"stack": "both"})
@kopje.on.create("configmaps", labels={"stack": "both"})
def twice(body, patch):
    patch.metadata.annotations["seen-as"] = body["kind"]


@kopje.on.create(*THINGS, names="paint", retries=2)
def patient(retry, patch):
    patch.status["patient"] = retry
    raise kopje.TemporaryError()


@kopje.on.resume(*THINGS)
def resumed():
    return True


@kopje.on.leave(*THINGS, labels={"tour": "yes"})
def left():
    return True


@kopje.on.delete(*THINGS, labels={"tour": kopje.PRESENT})
def deleted(name, cx):
    cx.api("configmaps").create({"metadata": {"name": f"{name}-deleted"}})


@kopje.timer(*THINGS, interval=0.1, when=lambda spec, **_: spec.get("zone") == "north")
def ticked(zones, memo, store, spec):
    return {"neighbours": sorted(zones[spec["zone"]]), "events": memo.get("events"), "word": store["word"]}


@kopje.daemon(*THINGS, labels="tour=yes")
def follower(spec, patch, stopped):
    while not stopped.wait(0.05):
        patch.status["followed"] = spec.get("size")


@kopje.on.reconcile(*THINGS, field="spec.zone", value="north", owns="configmaps")
def children(patch, cx):
    cx.child("configmaps", {"metadata": {"name": cx.child_name("child")}, "data": {"of": cx.name}}, exact="data")
    cx.subscribe("child", "noticed", "configmaps", owned_by="things.test.kopje.dev", param={"from": cx.name})
    patch.status["subscription"] = cx.subscription_state("child")
    patch.condition("Ready", True, "Declared")
    patch.observe_generation()


@kopje.on.reconcile("configmaps", subscribed=False)
def noticed(parent, source, param, patch):
    if parent and source and parent["metadata"]["name"] == param["from"]:
        patch.metadata.labels["noticed-by"] = source["metadata"]["name"]


@kopje.on.create(*THINGS, names="requests")
def requests(cx):
    maps = cx.api("configmaps")
    made = maps.create({"metadata": {"name": "scratch", "labels": {"a": "b"}}, "data": {"k": "1"}}, adopt=True)
    maps.update({**made, "data": {"k": "2"}})
    maps.patch("scratch", {"data": {"merged": "3"}})
    maps.json_patch("scratch", [{"op": "add", "path": "/data/added", "value": "4"}])
    maps.strategic_patch("scratch", {"data": {"strategic": "5"}})
    maps.apply({"metadata": {"name": "scratch"}, "data": {"applied": "6"}})
    seen = {"data": maps.get("scratch")["data"], "listed": len(maps.list(labels={"a": "b"}))}
    seen["deleted"] = [maps.delete("scratch"), maps.delete("scratch"), maps.find("scratch") is None]
    # More than the host lets a call hold at once.
    for _ in range(2100):
        cx.store.get("word")
        try:
            cx.api("secrets").get("any")
        except kopje.ApiError as error:
            seen["refused"] = [error.code, error.reason]
    return seen


def explode(spec):
    raise ValueError(f"no size like {spec['size']}")


@kopje.on.reconcile(*THINGS, names="broken", errors="permanent")
def broken(spec):
    explode(spec)


@kopje.on.mutate(DOORS)
def defaults(spec, operation, userinfo, patch):
    if "material" not in spec:
        patch.spec["material"] = "oak"
    if operation == "CREATE":
        patch.metadata.annotations["examples.kopje.dev/ordered-by"] = userinfo["username"]


@kopje.on.validate(DOORS)
def check(spec, old, warnings, cx):
    if spec["widthMm"] > 3000:
        cx.measure("denials_total", 1, "width")
        raise kopje.AdmissionError("a door is at most 3000 mm wide", code=400)
    if old and old["spec"].get("material") != spec.get("material"):
        raise kopje.AdmissionError("a door's material cannot change")
    if spec["widthMm"] < 800:
        warnings.append("a wheelchair needs 800 mm")


@kopje.on.validate(DOORS, labels={"locked": "yes"}, operations="CREATE", ignore_failures=True)
def locked(dryrun):
    raise kopje.AdmissionError("locked in a dry run" if dryrun else "locked in earnest")


@kopje.on.convert("doors.examples.kopje.dev")
def versions(spec, target_version, patch):
    if target_version == "v1":
        patch.spec.update(widthMm=None, size={"width": spec["widthMm"]})
    else:
        patch.spec.update(size=None, widthMm=spec["size"]["width"])

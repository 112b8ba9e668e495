"""An operator that uses all of kopf. The same file runs under kopf and under kopje, and prints what each call saw.

An object's label `case` chooses the handlers that it gets.
"""

import asyncio
import functools
import json
import logging
import os
import sys
import threading
import time

import kopf
import kubernetes
import pykube

GROUP = os.environ["GROUP"]
THINGS = (GROUP, "v1", "things")
SOURCES = f"sources.{GROUP}"
started = []


def say(name, what, **seen):
    sys.stdout.write(f"CALL {json.dumps([name, what, seen], sort_keys=True, default=repr)}\n")
    sys.stdout.flush()


def case(name):
    return {"case": name}


def change(reason, old, new, diff):
    return {"reason": reason, "old": old, "new": new, "diff": sorted(map(list, diff), key=repr)}


# The operator as a whole


@kopf.on.startup()
def configure(settings, memo, logger, **_):
    settings.posting.loggers = True
    settings.posting.reporting_component = "tour"
    settings.watching.server_timeout = 300
    settings.watching.label_selectors[GROUP, "things"] = "hidden!=yes"
    settings.execution.default_backoff = 0.2
    if os.environ.get("STATE") == "status":
        settings.persistence.finalizer = "tour.test/finalizer"
        settings.persistence.diffbase_storage = kopf.StatusDiffBaseStorage(field="status.base")
        settings.persistence.progress_storage = kopf.StatusProgressStorage(field="status.progress")
    else:
        settings.persistence.diffbase_storage = kopf.AnnotationsDiffBaseStorage(
            prefix="tour.test", ignored_fields=["spec.ignored"]
        )
        settings.persistence.progress_storage = kopf.AnnotationsProgressStorage(prefix="tour.test")
    if tls := os.environ.get("TLS"):
        settings.admission.server = kopf.WebhookServer(
            addr="127.0.0.1",
            host="localhost",
            cafile=f"{tls}/ca.crt",
            certfile=f"{tls}/server.crt",
            pkeyfile=f"{tls}/server.key",
        )
        settings.admission.managed = GROUP
    memo.lock = threading.Lock()
    memo.shared = []
    started.append("configure")
    say("operator", "startup", logger=logger.name)


@kopf.on.startup(param="second")
async def start_late(retry, param, **_):
    say("operator", "start_late", retry=retry, param=param)
    if retry == 0:
        raise kopf.TemporaryError("not yet", delay=0.1)
    started.append("start_late")


@kopf.on.cleanup()
def clean_up(memo, **_):
    say("operator", "cleanup", has_lock="lock" in memo)


@kopf.on.probe(id="started")
def probe(memo, **_):
    return {"handlers": started, "shared": memo.shared}


# Arguments, results and changes


@kopf.on.resume(*THINGS, labels=case("plain"), param="resumed")
@kopf.on.create(*THINGS, labels=case("plain"), param="created")
@kopf.on.update(*THINGS, labels=case("plain"), param="updated")
def plain(name, reason, old, new, diff, param, memo, retry, **_):
    memo["calls"] = memo.get("calls", 0) + 1
    say(name, "plain", **change(reason, old, new, diff), param=param, retry=retry, calls=memo.calls)
    return {"last": reason, str(reason): True}


@kopf.on.create(f"{GROUP}/v1", "things", labels=case("plain"))
async def arguments(**kwargs):
    body, resource = kwargs["body"], kwargs["resource"]
    with kwargs["memo"].lock:
        kwargs["memo"].shared.append(body.metadata.name)
    public = {"Body": kopf.Body, "Spec": kopf.Spec, "Meta": kopf.Meta, "Status": kopf.Status, "Patch": kopf.Patch}
    public |= {"Memo": kopf.Memo, "Diff": kopf.Diff, "Reason": kopf.Reason, "Resource": kopf.Resource}
    public |= {"Index": kopf.Index, "Logger": logging.LoggerAdapter}
    types = {key: [name for name, kind in public.items() if isinstance(value, kind)] for key, value in kwargs.items()}
    described = [resource.kind, resource.singular, resource.namespaced, resource.preferred, *resource]
    described += [sorted(resource.shortcuts), sorted(resource.subresources), sorted(resource.verbs)]
    say(
        body.meta["name"],
        "arguments",
        types=types,
        resource=described,
        url=resource.get_url(namespace="a", name="b", subresource="status"),
        status=dict(body.status),
        labels=dict(kwargs["labels"]),
        same=[kwargs["uid"] == body.meta.uid, kwargs["spec"] == body["spec"], kwargs["runtime"].days == 0],
        zone=str(kwargs["started"].utcoffset()),
        first=[kwargs["diff"][0].op, kwargs["diff"][0].operation is kopf.DiffOperation.ADD],
    )
    return [1, 2]


@kopf.on.field(GROUP, "things", field="spec.size")
def resized(name, reason, old, new, diff, **_):
    say(name, "resized", **change(reason, old, new, diff))
    return new


@kopf.on.update(group=GROUP, kind="Thing", field="spec.size", old=2, new=kopf.PRESENT, id="from-two")
def from_two(name, old, new, **_):
    say(name, "from_two", old=old, new=new)


@kopf.on.update(group=GROUP, shortcut="thi", field=("spec", "nested"), value=lambda value, **_: value == {"a": 2})
def nested(name, reason, old, new, diff, **_):
    say(name, "nested", **change(reason, old, new, diff))


@kopf.on.update(f"things.v1.{GROUP}", field="spec.size", new=kopf.ABSENT)
def unsized(name, old, new, **_):
    say(name, "unsized", old=old, new=new)


@kopf.on.delete(group=GROUP, plural="things", labels=case("plain"))
def removed(name, reason, old, new, diff, meta, **_):
    say(name, "removed", **change(reason, old, new, diff), is_marked=bool(meta.deletion_timestamp))


@kopf.on.create(*THINGS)
@kopf.on.update(*THINGS)
async def every(name, spec, **_):
    say(name, "every", step=spec["step"])


# Patches


def tag(body, name):
    tags = body.setdefault("status", {}).setdefault("tags", [])
    tags += [name] * (name not in tags)


@kopf.on.create(*THINGS, labels=case("patches"))
def patching(patch, **_):
    patch.status["phase"] = "Patched"
    patch.fns.append(functools.partial(tag, name="first"))


@kopf.on.create(*THINGS, labels=case("patches"))
def patching_last(name, patch, status, **_):
    say(name, "patching_last", status=dict(status), was_empty=not patch)
    patch.spec["gone"] = None
    patch.metadata.annotations["note"] = "é"
    patch.meta.labels["patched"] = "yes"
    patch.fns.append(functools.partial(tag, name="second"))


@kopf.on.update(*THINGS, labels=case("patches"))
def patched(name, reason, old, new, diff, **_):
    say(name, "patched", **change(reason, old, new, diff))


# Errors


def failing(what, error, times=99, **options):
    @kopf.on.create(*THINGS, labels=case(f"errors-{what}"), id=what, **options)
    def handler(name, retry, patch, **_):
        say(name, what, retry=retry)
        patch.status["tried"] = retry
        if retry < times:
            raise error
        return "done"


failing("temporary", kopf.TemporaryError("later", delay=0.2), times=2)
failing("permanent", kopf.PermanentError("never"))
failing("retried", ValueError("again"), times=1)
failing("limited", ValueError("often"), retries=2, backoff=0.1)
failing("counted", kopf.TemporaryError("often", delay=0.1), retries=2)
failing("late", kopf.TemporaryError("too late", delay=600), timeout=300)
failing("slow", ValueError("too slow"), backoff=600, timeout=300)
failing("ignored", ValueError("whatever"), errors=kopf.ErrorsMode.IGNORED)
failing("final", ValueError("fatal"), errors=kopf.ErrorsMode.PERMANENT)


@kopf.on.delete(*THINGS, labels=case("errors-permanent"))
def gives_up(name, **_):
    say(name, "gives_up")
    raise kopf.PermanentError("cannot")


# Sub-handlers


@kopf.on.create(*THINGS, labels=case("parts"))
def parent(name, spec, retry, **_):
    say(name, "parent", retry=retry)
    for part in spec["parts"]:

        @kopf.subhandler(id=part, param=part, when=lambda part=part, **_: part != "skipped")
        def child(param, retry, status, **_):
            say(name, "child", param=param, retry=retry, sees=sorted(key for key in status if "/" in key))
            if param == "b" and retry == 0:
                raise kopf.TemporaryError("not b", delay=0)
            return param.upper()

    return "all"


@kopf.on.update(*THINGS, labels=case("parts"))
async def executing(name, **_):
    def part(word, **_):
        say(name, "part", word=word)
        return word

    await kopf.execute(
        fns={word: functools.partial(part, word) for word in "xy"}, lifecycle=kopf.lifecycles.all_at_once
    )
    say(name, "executed")
    kopf.register(functools.partial(part, "z"), id="z")


# Filters, on a resource of which no handler takes every object


def is_big(spec, **_):
    return spec.get("size", 0) > 5


def is_odd(spec, **_):
    return spec.get("size", 0) % 2 == 1


def starts_with_a(value, **_):
    return bool(value) and value.startswith("a")


FILTERS = {
    "present": {"labels": {"tier": kopf.PRESENT, "off": kopf.ABSENT}},
    "callback": {"labels": {"tier": kopf.all_([starts_with_a, kopf.not_(lambda value, **_: value == "ab")])}},
    "annotated": {"annotations": {"note": "yes"}},
    "all": {"when": kopf.all_([is_big, is_odd])},
    "any": {"when": kopf.any_([is_big, is_odd]), "labels": {"tier": kopf.PRESENT}},
    "none": {"when": kopf.none_([is_big, is_odd]), "labels": {"tier": kopf.PRESENT}},
    "value": {"field": "metadata.name", "value": "chosen"},
}
for filter_name, filters in FILTERS.items():

    @kopf.on.create(SOURCES, id=filter_name, param=filter_name, **filters)
    def filtered(name, param, **_):
        say(name, "filtered", by=param)
        return True


@kopf.on.update(SOURCES, labels={"tier": kopf.PRESENT})
def in_tier(name, reason, old, new, diff, **_):
    say(name, "in_tier", **change(reason, old, new, diff))


@kopf.on.event(lambda resource: resource.plural == "sources" and resource.preferred, group=GROUP, labels=case("events"))
@kopf.on.event(GROUP, kopf.EVERYTHING, labels=case("events"))
def watched(name, type, event, resource, **_):
    if type != "MODIFIED":
        say(name, "watched", type=type, keys=sorted(event), plural=resource.plural)


@kopf.on.event(lambda resource: resource.group == GROUP and resource.kind == "Source", labels=case("chosen"))
@kopf.on.event(category="tours", group=GROUP, labels=case("chosen"))
def chosen(name, type, **_):
    if type != "MODIFIED":
        say(name, "chosen")
        return "seen"


# Indexes


@kopf.index(SOURCES, labels=case("indexed"))
def by_zone(name, spec, **_):
    if spec.get("fail"):
        raise kopf.PermanentError("out") if spec["fail"] == "permanent" else ValueError("stale")
    return {(spec["zone"], 1): name} if "zone" in spec else None


@kopf.index(SOURCES, labels=case("indexed"), id="locks")
async def unpicklable(name, memo, **_):
    return memo.lock


@kopf.on.update(*THINGS, labels=case("reader"))
def reader(name, by_zone, locks, memo, **_):
    zones = sorted([key, sorted(names)] for key, names in by_zone.items())
    say(
        name,
        "reader",
        zones=zones,
        count=len(by_zone),
        has=("a", 1) in by_zone,
        locks=[one is memo.lock for one in locks[None]],
    )


# Timers and daemons


@kopf.timer(*THINGS, labels=case("timed"), interval=0.2, sharp=True, initial_delay=lambda spec, **_: spec["delay"])
def ticking(name, retry, memo, **_):
    memo.ticks = memo.get("ticks", 0) + 1
    if memo.ticks <= 4:
        say(name, "ticking", tick=memo.ticks, retry=retry)
    if memo.ticks in (2, 3):
        raise kopf.TemporaryError("tock", delay=0.1) if memo.ticks == 2 else kopf.PermanentError("stop")
    return min(memo.ticks, 4)


@kopf.timer(*THINGS, labels=case("idle"), idle=0.3)
async def resting(name, spec, **_):
    say(name, "resting", step=spec["step"])


@kopf.daemon(*THINGS, labels=case("blocking"), backoff=0.1)
def blocking(name, spec, stopped, retry, patch, memo, **_):
    if retry == 0:
        patch.status["restarted"] = True
        raise ValueError("first")
    step = None
    while not stopped:
        if spec["step"] != step:
            step = spec["step"]
            say(name, "blocking", step=step, retry=retry, shared=memo.shared)
        stopped.wait(0.05)
    say(name, "blocking stopped", reason=kopf.DaemonStoppingReason.FILTERS_MISMATCH in stopped.reason)
    return "over"


@kopf.daemon(*THINGS, labels=case("cancelled"), cancellation_backoff=0.1, cancellation_timeout=30, initial_delay=0.1)
async def cancelled(name, stopped, **_):
    say(name, "running", stopped=bool(await stopped.wait(0.01)))
    try:
        await asyncio.sleep(3600)
    finally:
        say(name, "cancelled", stopped=[stopped.is_set(), kopf.DaemonStoppingReason.RESOURCE_DELETED in stopped.reason])


@kopf.daemon(*THINGS, labels=case("tidy"), cancellation_timeout=30)
async def tidy(name, stopped, **_):
    say(name, "running")
    await stopped.wait(3600)
    say(name, "tidy", cleans_up=True)


@kopf.daemon(*THINGS, labels=case("tidy-blocking"), cancellation_timeout=30)
def tidy_blocking(name, stopped, **_):
    say(name, "running")
    while not stopped:
        time.sleep(0.2)
    say(name, "tidy blocking", cleans_up=True)


@kopf.on.create(*THINGS, labels=case("meeting"))
def meeting(name, memo, **_):
    """Two of these end only if they sleep side by side."""
    started.append(name)
    while not {"left", "right"} <= set(started):
        time.sleep(0.05)
    say(name, "met")


# Children and Events


@kopf.on.create(*THINGS, labels=case("parent"))
def children(name, body, logger, **_):
    plain = {"metadata": {"labels": {"case": "own"}}, "spec": {"template": {}}}
    model = kubernetes.client.V1ConfigMap(data={"a": "b"})
    wrapped = pykube.ConfigMap(None, {})
    kopf.adopt([plain, wrapped], nested="spec.template")
    kopf.adopt(model, strict=True, forced=True)
    made = kubernetes.client.CoreV1Api().create_namespaced_config_map(body.meta.namespace, model)
    other = {"metadata": {"name": "kept", "namespace": "kept"}}
    kopf.harmonize_naming(other, "new")
    kopf.adjust_namespace(other, "moved", forced=True)
    kopf.label(other, {"a": "1"})
    kopf.append_owner_reference(other, controller=False, block_owner_deletion=None)
    both = json.loads(json.dumps(other))
    kopf.remove_owner_reference(other)
    owner = made.metadata.owner_references[0]
    say(
        name,
        "children",
        made=[made.metadata.name, owner.kind, made.metadata.labels],
        others=[plain, wrapped.obj, both, other],
    )

    kopf.event(body, type="Custom", reason="Any", message="x" * 600 + "y" * 600)
    kopf.info([made.to_dict() | {"apiVersion": "v1"}], reason="Made", message="a child")
    kopf.warn(body, reason="Careful")
    try:
        raise KeyError("lost")
    except KeyError:
        kopf.exception(body, message="It is")
    logger.debug("unseen")
    logger.warning("seen by %s", "all")


# Admission


@kopf.on.validate(*THINGS, labels=case("admitted"), when=lambda operation, **_: operation != "UPDATE")
def validate(name, spec, operation, dryrun, warnings, userinfo, subresource, old, new, **_):
    say(
        name,
        "validate",
        operation=operation,
        dryrun=dryrun,
        user=sorted(userinfo),
        sub=subresource,
        has=[bool(old), bool(new)],
    )
    warnings.append("checked")
    if spec.get("bad"):
        raise kopf.AdmissionError("bad thing", code=418) if spec["bad"] == "known" else ValueError("worse")


@kopf.on.mutate(*THINGS, labels=case("admitted"), operations=["CREATE"])
async def mutate(patch, **_):
    patch.spec["defaulted"] = True
    patch.fns.append(lambda body: body["spec"].setdefault("list", []).append("added"))


# Where kopje differs on purpose


@kopf.on.create(*THINGS, labels=case("stuck"))
@kopf.on.update(*THINGS, labels=case("stuck"))
def quick(name, reason, spec, **_):
    say(name, "quick", reason=reason, step=spec["step"])


@kopf.on.create(*THINGS, labels=case("stuck"))
def stuck(name, status, **_):
    if not status.get("open"):
        raise kopf.TemporaryError("closed", delay=0.3)
    say(name, "unstuck")


@kopf.on.delete(*THINGS, labels=case("optional"), optional=True)
def optional(name, **_):
    say(name, "optional")


@kopf.on.update(SOURCES, field="status.phase", labels=case("phases"))
def phase(name, new, **_):
    say(name, "phase", new=new)


@kopf.on.update(SOURCES, labels=case("phases"))
def beside_phase(name, spec, **_):
    say(name, "beside_phase", step=spec["step"])


@kopf.on.create(*THINGS, labels=case("missing"), field="spec.absent", value=lambda value, **_: value is None)
def missing(name, **_):
    say(name, "missing")

"""A kopf operator that also uses what only kopje has, and much that kopje has to tolerate."""

import asyncio
import http.server
import os
import threading
import time
from pathlib import Path

import kopf
import kopje
from kopf._core.actions import loggers

THINGS = "things.test.kopje.dev"
VERSION = os.environ.get("VERSION", "none")
GREETING = Path(__file__).with_name("greeting.txt").read_text().strip()
known = set()


@kopf.on.startup()
def serve_metrics(**_):
    server = http.server.HTTPServer(("", 9090), http.server.BaseHTTPRequestHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()


@kopf.on.resume(THINGS)
@kopf.on.create(THINGS)
def greet(name, reason, spec, cx, logger: loggers.ObjectLogger, **_):
    known.add(name)
    logger.info("%s %s of %s in %s", GREETING, reason, name, VERSION)
    if "selector" in spec:
        cx.subscribe("maps", "selected", labels=spec["selector"])


@kopf.on.event(THINGS)
def listed(name, type, logger, **_):
    if type is None:
        logger.info("listed %s in %s", name, VERSION)


@kopf.on.update(THINGS)
def edited(name, spec, logger, **_):
    logger.info("edited %s to %s", name, spec.get("n"))
    if spec.get("abort") and Path("/tmp", name).exists() is False:
        Path("/tmp", name).touch()
        os.abort()


@kopje.on.event("configmaps", subscribed=False)
def selected(name, logger):
    logger.info("selected %s", name)


@kopje.on.reconcile("sources.test.kopje.dev", owned_by=THINGS)
def copy_up(spec, parent_reference, cx):
    cx.api(THINGS).patch(parent_reference.name, {"spec": {"n": spec["n"]}}, quiet=True)


def hold_until(path):
    while not os.path.exists(path):
        time.sleep(0.05)


@kopf.on.create("plains.test.kopje.dev")
def hold(logger, **_):
    """It blocks in a helper, until the probe has run beside it."""
    logger.info("holding")
    hold_until("/tmp/probed")
    return "released"


@kopf.on.probe()
async def release(**_):
    await asyncio.sleep(0)
    Path("/tmp/probed").touch()
    return sorted(known)


def watch(stopped, known):
    while not stopped.wait(0.05) and not known:
        pass


@kopf.index(THINGS)
def names(name, **_):
    return {frozenset([name]): (name, 1)}


@kopf.daemon("plains.test.kopje.dev", labels={"daemon": "yes"})
def alone(stopped, names, logger, **_):
    """It has no pause of its own, so it gets an instance of its own."""
    watch(stopped, names)
    logger.info("alone sees %s", dict(names))
    watch(stopped, ())
    logger.info("alone has stopped")

// Uses every trigger and every kind of request, as its neighbours do in Rust and Python.

import { ApiError, config, type Context, DeniedError, plugin, TemporaryError } from "kopje";

interface Thing {
  metadata: { name: string };
  spec: { zone?: string; size?: number; colour?: string };
}

interface Door {
  spec: { widthMm: number; material?: string; size: { width: number } };
}

const resource = "things.test.kopje.dev";
const DOORS = { resource: "doors.v2.examples.kopje.dev" };

function explode(thing: Thing): never {
  throw new RangeError(`no size like ${String(thing.spec.size)}`);
}

function colours(cx: Context): (string | undefined)[] {
  return [cx.oldInput<Thing>()?.spec?.colour, cx.newInput<Thing>()?.spec?.colour];
}

function note(cx: Context): void {
  const change = colours(cx).map((colour) => colour ?? "-");
  cx.result(cx.memo.update<string[]>(cx.handler, (seen = []) => [...seen, change.join(">")]));
}

export default plugin((on) => {
  on.needs("configmaps", ["get", "list", "create", "update", "patch", "delete"]);
  on.counter("denials_total", "Doors that were refused.", { labels: ["why"] });

  on.startup("start", (cx) => cx.store.set("word", config().word));
  on.cleanup("end", (cx) => console.log(`cleanup at ${String(cx.stopReason)}`));
  on.probe("health", { reads: "zones" }, (cx) => {
    cx.indexKeys("zones"); // Throws unless a probe may read it.
    cx.result({ word: cx.store.get("word") });
  });
  on.index<Thing>("zones", { resource, field: "spec.zone" }, (thing, cx) => cx.addRow(thing.spec.zone ?? "", cx.name));
  on.event("events", { resource }, (_, cx) => {
    cx.memo.update<string[]>("events", (seen = []) => [...new Set([...seen, String(cx.eventType).toUpperCase()])].sort());
  });
  on.create("created", { resource, labels: "tour=yes", backoff: [50, 50] }, async (_, cx) => {
    const step = await cx.step("first", () => cx.attempt - 1);
    if (cx.attempt === 1) throw new TemporaryError("not yet");
    cx.result({ step, attempt: cx.attempt, name: cx.name });
  });
  on.update("resized", { resource, new: { "spec.size": { notIn: [null] } } }, (_, cx) => {
    const [old, now] = [cx.oldInput<Thing>(), cx.newInput<Thing>()];
    cx.result({ old: old?.spec?.size, new: now?.spec?.size, differences: cx.differences().length });
  });
  const field = "spec.colour";
  on.update("red", { resource, field }, (_, cx) => {
    if (colours(cx).includes("red")) note(cx);
  });
  on.create("coloured", { resource, field, and: "update" }, (_, cx) => {
    if (colours(cx).some(Boolean)) note(cx);
  });
  on.update("cooled", { resource, old: { [field]: { in: ["red"] } }, new: { [field]: { in: ["blue"] } } }, (_, cx) => note(cx));
  on.create<Thing>("painted", { resource, field, where: { [field]: { notIn: [null] } } }, ({ spec }, cx) => cx.result(spec.colour));
  on.create("merged", { resource, name: "paint", and: "update" }, (_, cx) => cx.patch({ status: { merged: { [cx.cause]: true } } }));
  on.create("stacked", { resource, where: { "metadata.labels.stack": { in: ["first", "both"] } } }, (_, cx) => cx.result(cx.cause));
  on.update("restacked", { resource, field }, (_, cx) => cx.result(cx.cause));
  on.create("twice", { resource: [resource, "configmaps"], labels: "stack=both" }, ({ kind }, cx) => {
    cx.patch({ metadata: { annotations: { "seen-as": kind } } });
  });
  on.create("patient", { resource, name: "paint", attempts: 2, backoff: [60_000, 60_000] }, (_, cx) => {
    cx.result(cx.attempt - 1);
    throw new TemporaryError("");
  });
  on.resume("resumed", { resource }, (_, cx) => cx.result(true));
  on.leave("left", { resource, labels: { matchLabels: { tour: "yes" } } }, (_, cx) => cx.result(true));
  on.delete("deleted", { resource, labels: "tour" }, (_, cx) => {
    cx.api("configmaps").create({ metadata: { name: `${cx.name}-deleted` } });
  });
  on.timer<Thing>("ticked", { resource, interval: 100, reads: "zones", when: (t) => t.spec.zone === "north" }, (_, cx) => {
    cx.result({ neighbours: cx.lookup("zones", "north").sort(), events: cx.memo.get("events"), word: cx.store.get("word") });
  });
  on.daemon("follower", { resource, labels: "tour=yes" }, (_, cx) => {
    while (cx.sleep(50)) cx.patch({ status: { followed: cx.object<Thing>()?.spec.size } });
  });
  const where = { "spec.zone": { in: ["north"] } };
  on.reconcile("children", { resource, field: "spec.zone", where, owns: "configmaps" }, (_, cx) => {
    cx.child("configmaps", { metadata: { name: cx.childName("child") }, data: { of: cx.name } }, { exact: "data" });
    cx.subscribe("child", "noticed", { ownedBy: resource, params: { from: cx.name } });
    cx.patch({ status: { subscription: cx.subscriptionState("child") } });
    cx.condition("Ready", true, "Declared");
    cx.observeGeneration();
  });
  on.reconcile("noticed", { resource: "configmaps", subscribed: false }, (_, cx) => {
    if (cx.parent()?.metadata.name === cx.params<{ from: string }>()?.from) {
      cx.patch({ metadata: { labels: { "noticed-by": cx.source()?.metadata.name } } });
    }
  });
  on.create("requests", { resource, name: "requests" }, (_, cx) => {
    const maps = cx.api("configmaps");
    const made = maps.create({ metadata: { name: "scratch", labels: { a: "b" } }, data: { k: "1" } }, { adopt: true });
    maps.update({ ...made, data: { k: "2" } });
    maps.patch("scratch", { data: { merged: "3" } });
    maps.jsonPatch("scratch", [{ op: "add", path: "/data/added", value: "4" }]);
    maps.strategicPatch("scratch", { data: { strategic: "5" } });
    maps.apply({ metadata: { name: "scratch" }, data: { applied: "6" } });
    const seen: Record<string, unknown> = { data: maps.get("scratch").data, listed: maps.list({ labels: "a=b" }).length };
    seen.deleted = [maps.delete("scratch"), maps.delete("scratch"), maps.find("scratch") === undefined];
    // More than the host lets a call hold at once.
    for (let round = 0; round < 2100; round++) {
      cx.store.get("word");
      try {
        cx.api("secrets").get("any");
      } catch (error) {
        if (error instanceof ApiError) seen.refused = [error.code, error.reason];
      }
    }
    cx.result(seen);
  });
  on.reconcile<Thing>("broken", { resource, name: "broken", errors: "permanent" }, (thing) => explode(thing));
  on.create<{ spec: { url: string } }>("fetched", { resource, name: "fetch" }, async ({ spec }, cx) => {
    cx.result(await (await fetch(spec.url, { method: "POST", body: "ping" })).text());
  });

  on.mutate<Door>("defaults", DOORS, (door, cx) => {
    if (door.spec.material === undefined) cx.patch({ spec: { material: "oak" } });
    if (cx.admission?.operation === "CREATE") {
      cx.patch({ metadata: { annotations: { "examples.kopje.dev/ordered-by": cx.admission.userInfo.username } } });
    }
  });
  on.validate<Door>("check", DOORS, ({ spec }, cx) => {
    if (spec.widthMm > 3000) {
      cx.measure("denials_total", 1, ["width"]);
      throw new DeniedError("a door is at most 3000 mm wide");
    }
    const old = cx.oldObject<Door>();
    if (old && old.spec.material !== spec.material) throw new DeniedError("a door's material cannot change");
    if (spec.widthMm < 800) cx.warnRequester("a wheelchair needs 800 mm");
  });
  on.validate("locked", { ...DOORS, labels: "locked=yes", operations: ["CREATE"], failOpen: true }, (_, cx) => {
    throw new DeniedError(cx.admission?.dryRun ? "locked in a dry run" : "locked in earnest");
  });
  on.convert<Door>("versions", { resource: "doors.examples.kopje.dev" }, ({ spec }, cx) => {
    const v1 = () => ({ widthMm: null, size: { width: spec.widthMm } });
    cx.patch({ spec: cx.targetVersion === "v1" ? v1() : { size: null, widthMm: spec.size.width } });
  });
});

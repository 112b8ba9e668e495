/** One call of a handler. */

import { type Call, Child } from "kopje:plugin/calls@1.1.0";
import { type Level, log } from "kopje:plugin/runtime@1.1.0";
import { type Address, Api } from "./api.ts";
import { refusable } from "./errors.ts";
import { type Filters, subscription } from "./filters.ts";
import { type Json, type KubernetesObject, millis, read, readIfAny, several, write } from "./json.ts";
import { Values } from "./values.ts";

/** Names one incarnation of an object. */
export interface Reference {
  apiVersion: string;
  kind: string;
  namespace?: string;
  name: string;
  uid: string;
}

export interface ChildOptions {
  /** Has it deleted and made again when it differs in a field that cannot change. */
  replaceable?: boolean;
  /** Has it stay when it is no longer declared, and when its owner is deleted. */
  keep?: boolean;
  /** Has an object of its name that has no owner taken over. */
  adopt?: boolean;
  /** The maps and lists, such as `data`, from which what someone else adds is removed. */
  exact?: string | string[];
  /** The fields, such as `spec.replicas`, that are set only when it is created. */
  initial?: string | string[];
}

export interface ChildState<T> {
  /** The live object, current or not. */
  object: T | undefined;
  /** The same, if it is as this call has declared it and its controller has seen that. */
  current: T | undefined;
  /** `Current`, or why not: `Absent`, `Outdated`, `Unobserved`, `Deleting` or `Refused`. */
  reason: string;
  message: string;
}

/** Maps recurse, and lists compare whole. */
export interface Difference {
  path: string[];
  old: Json | undefined;
  new: Json | undefined;
}

/** The request that a `validate` or `mutate` call reviews. */
export interface Admission {
  operation: string;
  userInfo: { username?: string; uid?: string; groups?: string[]; extra?: Record<string, string[]> };
  dryRun?: boolean;
  subResource?: string;
  options?: Json;
}

/** All that one call can see and do. Lengths of time are in milliseconds. */
export class Context {
  readonly #call: Call;
  readonly #hasPredicate: (handler: string) => boolean;
  /** Values that belong to the call's object, and go with it. */
  readonly memo: Values;
  /** Values that all of the plugin's calls share. */
  readonly store: Values;

  /** @internal */
  constructor(call: Call, hasPredicate: (handler: string) => boolean) {
    this.#call = call;
    this.#hasPredicate = hasPredicate;
    this.memo = new Values(() => call.memo());
    this.store = new Values(() => call.store());
  }

  get handler(): string {
    return this.#call.handler();
  }

  /** Which of the handler's triggers this is. */
  get cause(): string {
    return this.#call.cause();
  }

  /** In an `event` call: `listed`, `added`, `modified` or `deleted`. */
  get eventType(): string | undefined {
    return this.#call.event();
  }

  get reference(): Reference | undefined {
    return this.#call.reference();
  }

  /** The object's name; empty if there is no object. */
  get name(): string {
    return this.reference?.name ?? "";
  }

  /** The object's namespace; empty if it has none. */
  get namespace(): string {
    return this.reference?.namespace ?? "";
  }

  /** The object. A daemon gets its newest state each time. */
  object<T = KubernetesObject>(): T | undefined {
    return readIfAny(this.#call.object());
  }

  /** The input that an `update` handler last finished, shaped like the object. */
  oldInput<T = KubernetesObject>(): Partial<T> | undefined {
    return readIfAny(this.#call.oldInput());
  }

  /** The input that a `create` or `update` is to handle. */
  newInput<T = KubernetesObject>(): Partial<T> | undefined {
    return readIfAny(this.#call.newInput());
  }

  differences(): Difference[] {
    return this.#call.differences().map((found) => ({ path: found.path, old: readIfAny(found.old), new: readIfAny(found.new) }));
  }

  /** Which attempt at this change it is, from 1. */
  get attempt(): number {
    return this.#call.attempt();
  }

  /** When the first attempt began. */
  get started(): Date {
    return new Date(Number(this.#call.started()));
  }

  /** The same for every attempt at one change, and for no other. */
  get idempotencyKey(): string {
    return this.#call.idempotencyKey();
  }

  /** Adds a JSON merge patch for the object, in which null removes a field. It is written after the call. */
  patch(patch: object): void {
    this.#call.patch(write(patch));
  }

  /** Replaces `status.<handler id>`. In a probe, gives what it shows. */
  result(value: unknown): void {
    this.#call.setResult(write(value));
  }

  /** Sets one of `status.conditions`, and leaves the others. An undefined status is `Unknown`. */
  condition(type: string, status: boolean | undefined, reason: string, message = ""): void {
    this.#call.setCondition(type, status, reason, message);
  }

  /** Sets `status.observedGeneration` to the generation that this call saw. */
  observeGeneration(): void {
    this.#call.observeGeneration();
  }

  api<T = KubernetesObject>(resource: string, address: Address = {}): Api<T> {
    return new Api(this.#call, resource, address);
  }

  /** Posts a Kubernetes Event of type Normal about the object. */
  postEvent(reason: string, note: string): void {
    this.#call.postEvent(false, reason, note);
  }

  postWarning(reason: string, note: string): void {
    this.#call.postEvent(true, reason, note);
  }

  /** Runs this `reconcile` again after the delay, unless something brings it sooner. */
  requeueAfter(delay: number): void {
    this.#call.requeueAfter(millis(delay));
  }

  /** Runs a step, unless an earlier attempt at this change has finished it; its result is then remembered. */
  async step<T>(name: string, run: () => T | Promise<T>): Promise<T> {
    const remembered = this.#call.step(name);
    if (remembered !== undefined) return read(remembered);
    const result = await run();
    refusable(() => this.#call.finishStep(name, write(result)));
    return result;
  }

  /** Waits, and returns true; or returns false as soon as a daemon is asked to stop. It has the patches so far written. */
  sleep(length: number): boolean {
    return this.#call.sleep(millis(length));
  }

  /** `deleted`, `unmatched`, `paused`, `swap`, `standby`, `unload` or `shutdown`. */
  get stopReason(): string | undefined {
    return this.#call.stopReason();
  }

  /** Points a handler at objects, for as long as the call's object, or else the plugin, holds this key. */
  subscribe(key: string, handler: string, filters: Filters = {}): void {
    refusable(() => this.#call.subscribe(key, subscription(handler, filters, this.#hasPredicate(handler))));
  }

  unsubscribe(key: string): void {
    this.#call.unsubscribe(key);
  }

  /** `syncing`, `watching`, `waiting`, `forbidden` or `failed`. The object is reconciled again when that changes. */
  subscriptionState(key: string): string | undefined {
    return this.#call.subscriptionState(key);
  }

  /** The key of the subscription that led to this call. */
  get subscriptionKey(): string {
    return this.#call.subscriptionKey();
  }

  params<T = Json>(): T | undefined {
    return readIfAny(this.#call.params());
  }

  /** Which object made the subscription at run time. It is known even when that object is gone. */
  get sourceReference(): Reference | undefined {
    return this.#call.sourceReference();
  }

  source<T = KubernetesObject>(): T | undefined {
    return readIfAny(this.#call.source());
  }

  /** Which owner `ownedBy` found. It is known even when that owner is gone. */
  get parentReference(): Reference | undefined {
    return this.#call.parentReference();
  }

  parent<T = KubernetesObject>(): T | undefined {
    return readIfAny(refusable(() => this.#call.parent()));
  }

  /** Declares a child of a resource that this `reconcile` owns. Those that it no longer declares are deleted. */
  child(resource: string, object: object, options: ChildOptions = {}): void {
    const child = new Child(resource, write(object));
    for (const path of several(options.exact)) child.exact(path);
    for (const path of several(options.initial)) child.initial(path);
    if (options.replaceable) child.replaceable();
    if (options.keep) child.keep();
    if (options.adopt) child.adopt();
    refusable(() => this.#call.declareChild(child));
  }

  /** How a child stands that this call has declared. The name is `NAME`, or `NAMESPACE/NAME`. */
  childState<T = KubernetesObject>(resource: string, name: string): ChildState<T> {
    const text = refusable(() => this.#call.childState(resource, name));
    const { object, reason, message } = read<{ object: T | null; reason: string; message: string }>(text);
    const live = object ?? undefined;
    return { object: live, current: reason === "Current" ? live : undefined, reason, message };
  }

  /**
   * `<name>-<suffix>`, mended where that is not a DNS label of at most 63 characters.
   * A Service's name must also start with a letter, and a CronJob's has at most 52 characters.
   */
  childName(suffix: string | number = ""): string {
    return this.#call.childName(String(suffix));
  }

  /** In an `index` call, adds a row to what the object contributes. */
  addRow(key: string, value: unknown): void {
    this.#call.addRow(key, write(value));
  }

  /** The values under a key of an index that the handler `reads`. */
  lookup<T = Json>(index: string, key: string): T[] {
    return refusable(() => this.#call.lookup(index, key)).map((value) => read<T>(value));
  }

  indexKeys(index: string): string[] {
    return refusable(() => this.#call.indexKeys(index));
  }

  get admission(): Admission | undefined {
    return readIfAny(this.#call.admissionRequest());
  }

  /** The object as it is stored, in the review of an update or a deletion. */
  oldObject<T = KubernetesObject>(): T | undefined {
    return readIfAny(this.#call.oldObject());
  }

  /** Sends a warning to whoever made the request. */
  warnRequester(message: string): void {
    this.#call.warnRequester(message);
  }

  /** The version, such as `v2`, that a `convert` is to patch its object to. */
  get targetVersion(): string | undefined {
    return this.#call.targetVersion();
  }

  /** Adds to a counter, sets a gauge, or counts a value in a histogram. */
  measure(metric: string, value = 1, labels: string[] = []): void {
    this.#call.measure(metric, value, labels);
  }

  /** Writes a line to the host's log. `console` works too. */
  log(level: Level, message: string): void {
    log(level, message);
  }
}

// The status page. Three independent loops read the server into `state`, and `render` makes the
// document match it. Text from the server only ever becomes text nodes.

const WINDOW_MS = 60_000;
const RESIDENT_LIMIT = 200;
const ROOT = new URL(".", location.href).href;

const state = {
  token: "",
  needsToken: false,
  // The last answer of each source, and why its last read failed, if it did.
  info: null,
  samples: null,
  residents: null,
  failures: {},
  // The last scrape, as {time, tallies}, and what happened between scrapes within the window.
  scrape: null,
  intervals: [],
  restartTime: null,
  // The model whose example has just been copied.
  copied: null,
};

const byId = (id) => document.getElementById(id);
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const product = (numbers) => numbers.reduce((a, b) => a * b, 1);
const joined = (parts, separator) => parts.filter(Boolean).join(separator);

// Formats

const NONE = "–";
const count = (n) => n.toLocaleString("en-US");
const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
const clock = (time) => new Date(time).toLocaleTimeString();
const typeOf = (tensor) => `${tensor.dtype.toLowerCase()} [${tensor.shape.join(", ")}]`;

// Three significant digits, but every digit before the point.
function figure(n) {
  if (!Number.isFinite(n)) return NONE;
  if (n === 0 || n >= 99.95) return count(Math.round(n));
  return n.toFixed(n >= 9.995 ? 1 : 2);
}

function percent(share) {
  if (!Number.isFinite(share)) return NONE;
  return share > 0 && share < 1e-4 ? "<0.01%" : `${figure(share * 100)}%`;
}

function duration(seconds) {
  if (!Number.isFinite(seconds)) return NONE;
  if (seconds < 0.9995e-3) return `${figure(seconds * 1e6)} µs`;
  return seconds < 0.9995 ? `${figure(seconds * 1e3)} ms` : `${figure(seconds)} s`;
}

function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return power ? `${figure(bytes / 1024 ** power)} ${" KMGT"[power]}iB` : `${bytes} B`;
}

// Metrics

// Prometheus' text, as a map from a name without `tensormill_` to its [{labels, value}].
function parseMetrics(text) {
  const samples = new Map();
  for (const [, name, pairs, value] of text.matchAll(/^tensormill_(\w+)(\{.*\})? (\S+)$/gm)) {
    const labels = {};
    for (const [, key, quoted] of (pairs ?? "").matchAll(/(\w+)="((?:[^"\\]|\\.)*)"/g)) {
      labels[key] = quoted.replace(/\\(.)/g, (_, letter) => (letter === "n" ? "\n" : letter));
    }
    if (!samples.has(name)) samples.set(name, []);
    samples.get(name).push({ labels, value: Number(value) });
  }
  return samples;
}

function metric(name, labels = {}) {
  const matches = (sample) => Object.entries(labels).every(([key, v]) => sample.labels[key] === v);
  return sum((state.samples.get(name) ?? []).filter(matches).map((sample) => sample.value));
}

const increase = (map, key, amount) => map.set(key, (map.get(key) ?? 0) + amount);

// Requests, counted by status, by back end, and by the upper bound of their latency's bucket.
// Unlike Prometheus' buckets, these are not cumulative.
class Tally {
  statuses = new Map();
  backends = new Map();
  buckets = new Map();

  static total(tallies) {
    return tallies.reduce((total, tally) => total.add(tally), new Tally());
  }

  // `other` may be undefined, for an op that had no requests.
  add(other, sign = 1) {
    for (const part of Object.keys(other ?? {})) {
      for (const [key, n] of other[part]) increase(this[part], key, sign * n);
    }
    return this;
  }

  minus(other) {
    return new Tally().add(this).add(other, -1);
  }

  get isNegative() {
    return Object.values(this).some((part) => [...part.values()].some((n) => n < 0));
  }

  get calls() {
    return sum([...this.statuses.values()]);
  }

  get errors() {
    return this.calls - (this.statuses.get("OK") ?? 0);
  }

  // In seconds, as Prometheus' histogram_quantile gives it. NaN if there were no requests.
  quantile(q) {
    let rank = q * sum([...this.buckets.values()]);
    let lower = 0;
    for (const [upper, n] of [...this.buckets].sort(([a], [b]) => a - b)) {
      if (n > 0 && rank <= n) {
        return upper === Infinity ? lower : lower + ((upper - lower) * rank) / n;
      }
      rank -= n;
      lower = upper;
    }
    return NaN;
  }
}

// A map from each op to its requests since the server started.
function talliesOf(samples) {
  const tallies = new Map();
  const tallyOf = (op) => tallies.get(op) ?? tallies.set(op, new Tally()).get(op);
  for (const { labels, value } of samples.get("requests_total") ?? []) {
    increase(tallyOf(labels.op).statuses, labels.status, value);
    increase(tallyOf(labels.op).backends, labels.backend, value);
  }
  // The format keeps a histogram's buckets together, in rising order, and ends them with +Inf.
  let below = 0;
  for (const { labels, value } of samples.get("request_duration_seconds_bucket") ?? []) {
    const upper = labels.le === "+Inf" ? Infinity : Number(labels.le);
    increase(tallyOf(labels.op).buckets, upper, value - below);
    below = upper === Infinity ? 0 : value;
  }
  return tallies;
}

function recordScrape(text) {
  state.samples = parseMetrics(text);
  const before = state.scrape;
  const [time, tallies] = [Date.now(), talliesOf(state.samples)];
  state.scrape = { time, tallies };
  if (!before) return;

  // All counters restart together, so one that fell shows that the others began at zero too, even
  // those that have already passed their old values.
  const fell = ([op, old]) => (tallies.get(op) ?? new Tally()).minus(old).isNegative;
  const restarted = [...before.tallies].some(fell);
  if (restarted) state.restartTime = time;
  const base = restarted ? new Map() : before.tallies;
  const ops = new Map([...tallies].map(([op, tally]) => [op, tally.minus(base.get(op))]));
  const all = Tally.total([...ops.values()]);
  state.intervals.push({ start: before.time, end: time, ops, all, queue: metric("queue_depth") });
  const isRecent = ({ start, end }) => time - WINDOW_MS <= start && start < end && end <= time;
  state.intervals = state.intervals.filter(isRecent);
}

// Example calls

// A longer reply goes to a file, and a batch whose reply is huge is cut to one row.
const LONG_REPLY_ELEMENTS = 2000;
const HUGE_REPLY_ELEMENTS = 100_000;
const ONE_PIXEL_PNG =
  "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR42mNgAAAAAgAB5Sfe/AAAAABJRU5ErkJggg==";

function shellWord(word) {
  return /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

const startsFree = (tensor) => tensor.shape[0] < 0;

// Makes up the free sizes: `rows` on the first axis, and elsewhere one that usual strides divide.
function guessShape(tensor, rows) {
  return tensor.shape.map((n, axis) => (n >= 0 ? Number(n) : axis ? 64 : rows));
}

// The inputs' shapes, and about how many elements the reply then has. A pipeline has shapes that
// its steps accept, but a network has none.
function exampleSizes(inputs, replied) {
  const shapes = inputs.map((input) => input.example_shape?.map(Number) ?? guessShape(input, 1));
  const elements = (rows) => sum(replied.map((output) => product(guessShape(output, rows))));
  const hasRows = (input) => startsFree(input) && !input.has_default && !input.is_picture_file;
  const rows = shapes[inputs.findIndex(hasRows)]?.[0] ?? 1;
  if (elements(rows) <= HUGE_REPLY_ELEMENTS || !replied.every(startsFree)) {
    return { shapes, elements: elements(rows) };
  }
  const cut = shapes.map((shape, i) => (hasRows(inputs[i]) ? [1, ...shape.slice(1)] : shape));
  return { shapes: cut, elements: elements(1) };
}

// A RunRequest in JSON, with a line for each tensor. `printed` are outputs to give as numbers.
function exampleRequest(name, inputs, shapes, printed, writesState) {
  const lines = inputs.map((input, i) => {
    const [shape, source] = input.is_picture_file
      ? [atob(ONE_PIXEL_PNG).length, `"raw": "${ONE_PIXEL_PNG}"`]
      : [shapes[i].join(", "), '"fill": {}'];
    const type = `"dtype": "${input.dtype}", "shape": [${shape}]`;
    return `\n  {"name": ${JSON.stringify(input.name)}, ${type}, ${source}}`;
  });
  const asked = printed.map((output) =>
    `\n  {"name": ${JSON.stringify(output.name)}, "encoding": "VALUES"}`);
  const outputs = asked.length ? `, "outputs": [${asked.join(",")}\n]` : "";
  const key = writesState ? ' "state_key": "example",' : "";
  return `{"pipeline": ${JSON.stringify(name)},${key} "inputs": [${lines.join(",")}\n]${outputs}}`;
}

// A shell command that calls a pipeline or network, and notes on it. The call neither needs nor
// changes the state that real callers have.
function exampleOf(model) {
  const written = model.outputs.flatMap((output) => output.resident?.name ?? []);
  const isOnlyRead = (input) => input.resident && !written.includes(input.resident);
  const inputs = model.inputs.filter((input) => !input.has_default || isOnlyRead(input));
  const replied = model.outputs.filter((output) => !output.resident);
  const { shapes, elements } = exampleSizes(inputs, replied);
  const isLong = elements > LONG_REPLY_ELEMENTS;
  const writesState = written.length > 0;
  const pictures = inputs.filter((input) => input.is_picture_file).length;
  const sendsFile = pictures === 1 && inputs.length === 1 && !writesState;

  const path = sendsFile ? `v2/models/${encodeURIComponent(model.name)}/infer` : "v1/run";
  const request = exampleRequest(model.name, inputs, shapes, isLong ? [] : replied, writesState);
  const words = [
    "curl",
    shellWord(ROOT + path),
    state.token && '-H "Authorization: Bearer $TOKEN"',
    isLong && "-o reply.json",
    sendsFile ? "--data-binary @photo.jpg" : `-d ${shellWord(request)}`,
  ];
  const notes = [
    state.token && "Set the variable TOKEN first.",
    sendsFile && "photo.jpg is a JPEG or PNG file of yours.",
    !sendsFile && pictures > 0 && "The picture has one pixel. Put your file there, in base64.",
    inputs.length > pictures && '"fill" sends zeros. Put "values" or "raw" there to send data.',
    inputs.some((input) => !input.example_shape && input.shape.some((n) => n < 0)) &&
      "The free sizes are guesses.",
    inputs.some(isOnlyRead) && "Leave out an input that has a resident tensor to use that tensor.",
    writesState && "The key gives this call a state of its own, in tensors named NAME@example.",
  ];
  return { command: joined(words, " "), notes: joined(notes, " ") };
}

// Building and updating elements

const SVG_TAGS = ["svg", "path", "rect"];

// h("td.number", {id: "x"}, children...). Strings become text, and false and "" are left out.
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = SVG_TAGS.includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const name of classes.filter(Boolean)) node.classList.add(name);
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}

// Gives `parent` these children, but touches only what differs, so that the selection, the focus
// and open details stay. Nodes are matched by `data-key`, or else in order within their tag.
function update(parent, children) {
  const keyed = (nodes) => {
    const seen = new Map();
    return new Map(nodes.map((node) => {
      const kind = `${node.nodeName} ${node.dataset?.key}`;
      return [`${increase(seen, kind, 1).get(kind)} ${kind}`, node];
    }));
  };
  const [present, wanted] = [keyed([...parent.childNodes]), keyed(children)];
  for (const [key, node] of present) if (!wanted.has(key)) node.remove();
  let next = parent.firstChild;
  for (const [key, model] of wanted) {
    const node = present.get(key) ?? model;
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
    if (node.isEqualNode(model)) continue;
    if (node.nodeType === Node.TEXT_NODE) {
      node.data = model.data;
      continue;
    }
    for (const name of node.getAttributeNames()) {
      if (name !== "open" && !model.hasAttribute(name)) node.removeAttribute(name);
    }
    for (const { name, value } of model.attributes) node.setAttribute(name, value);
    update(node, [...model.childNodes]);
  }
}

const show = (id, ...children) => update(byId(id), [...h("div", children).childNodes]);

// columns: [title, classes]. rows: {key, cells}, of which the first cell heads the row.
function table(columns, rows) {
  const heading = ([title, classes]) => h(`th.${classes}`, { scope: "col" }, title);
  const cell = (content, i) =>
    (i ? h(`td.${columns[i][1]}`, content) : h("th", { scope: "row" }, content));
  return h("table",
    h("thead", h("tr", columns.map(heading))),
    h("tbody", rows.map(({ key, cells }) => h("tr", { "data-key": key }, cells.map(cell)))));
}

// Draws the window, from zero to its peak. series: [colour, function of an interval], where NaN
// leaves a gap. `scale` gives a value's height, in any unit.
function chart(series, scale = (value) => value) {
  const values = series.map(([, valueOf]) => state.intervals.map(valueOf));
  const peak = Math.max(0, ...values.flat().filter(Number.isFinite));
  const x = (time) => (100 - (100 * (state.scrape.time - time)) / WINDOW_MS).toFixed(2);
  const y = (value) => (100 - (100 * scale(value)) / (scale(peak) || 1)).toFixed(1);
  const paths = series.map(([ink], s) => {
    const colour = peak > 0 ? ink : "faint";
    const runs = [];
    state.intervals.forEach(({ start, end }, i) => {
      if (!Number.isFinite(values[s][i])) return;
      if (!Number.isFinite(values[s][i - 1])) runs.push([[x(start), y(values[s][i])]]);
      runs.at(-1).push([x(end), y(values[s][i])]);
    });
    const line = (points) => `M${points.join(" ")}`;
    const area = (points) => `${line(points)}V100H${points[0][0]}Z`;
    return [
      series.length === 1 && h(`path.area.${colour}`, { d: runs.map(area).join("") }),
      h(`path.line.${colour}`, { d: runs.map(line).join("") }),
    ];
  });
  const frame = { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true };
  return { peak, drawing: h("svg.chart", frame, paths) };
}

// Views

const QUANTILES = [["p50", 0.5, "faint"], ["p95", 0.95, "first"], ["p99", 0.99, "second"]];
const empty = (...words) => h("p.empty", words);
const perSecond = (n, { start, end }) => (1000 * n) / (end - start);

// On a linear scale one slow call would flatten the rest. 10 µs is the first bucket's bound.
const logScale = (seconds) => Math.log1p(seconds / 10e-6);

function tile(id, title, figures, series, format, scale) {
  const { peak, drawing } = chart(series, scale);
  return h("div.card.tile", { id },
    h("h3", title),
    h("div.figures", figures),
    drawing,
    h("div.spread",
      h("small", `−${WINDOW_MS / 1000} s`, scale && ", log scale"),
      h("small", peak > 0 && `peak ${format(peak)}`)));
}

function showTraffic() {
  const seconds = sum(state.intervals.map(({ start, end }) => end - start)) / 1000;
  const all = Tally.total(state.intervals.map((interval) => interval.all));
  const rate = (n) => `${figure(n)}/s`;
  show("window",
    seconds ? `${plural(all.calls, "request")} in the last ${Math.ceil(seconds)} s` : "measuring",
    state.restartTime && ` · restart seen at ${clock(state.restartTime)}`);
  const latency = ([name, q, colour]) =>
    h("div", h("b", duration(all.quantile(q))), h(`small.key.${colour}`, name));
  show("tiles",
    tile("rate", "Requests a second", h("b", figure(all.calls / seconds)),
      [["first", (interval) => perSecond(interval.all.calls, interval)]], rate),
    tile("errors", "Errors", h(all.errors ? "b.bad" : "b", percent(all.errors / all.calls)),
      [["failed", (interval) => perSecond(interval.all.errors, interval)]], rate),
    tile("latency", "Latency, estimated from buckets", QUANTILES.map(latency),
      QUANTILES.map(([, q, colour]) => [colour, (interval) => interval.all.quantile(q)]),
      duration, logScale),
    tile("queue", "Waiting in the queue", h("b", count(metric("queue_depth"))),
      [["first", (interval) => interval.queue]], count));
  showOps(seconds);
}

function showOps(seconds) {
  const hasGpu = state.info.devices.length > 1;
  const columns = [
    ["Op or pipeline", ""], ["Rate", "trend"], ["Req/s", "number"], ["Errors", "number"],
    ...QUANTILES.map(([name]) => [name, "number"]),
    ...(hasGpu ? [["On GPU", "number.wide"]] : []),
    ["Since start", "number.wide"],
  ];
  const rows = [...state.scrape.tallies.keys()].sort().map((op) => {
    const recent = Tally.total(state.intervals.map((interval) => interval.ops.get(op)));
    const causes = [...recent.statuses].filter(([status, n]) => status !== "OK" && n > 0).sort();
    const rate = (interval) => perSecond(interval.ops.get(op)?.calls ?? 0, interval);
    const cells = [
      [h("code", op), causes.map(([status, n]) => h("small", `${count(n)} ${status}`))],
      chart([["first", rate]]).drawing,
      figure(recent.calls / seconds),
      h(recent.errors ? "span.bad" : "span.muted", percent(recent.errors / recent.calls)),
      ...QUANTILES.map(([, q]) => duration(recent.quantile(q))),
      ...(hasGpu ? [percent((recent.backends.get("gpu") ?? 0) / recent.calls)] : []),
      h("span.muted", count(state.scrape.tallies.get(op).calls)),
    ];
    return { key: op, cells };
  });
  show("ops", rows.length ? table(columns, rows) : empty("No request has ended yet."));
}

const isSetAside = ({ name }) => metric("gpu_set_aside", { device: name }) > 0;

function showDevices() {
  const { devices, unused_backends: unused, calibrated } = state.info;
  const row = (name, tone, status, ...lines) => h("div.row", { "data-key": name },
    h("div.spread", h("code", name), h(`span.state.${tone}`, status)),
    lines.map((line) => line && h("small", line)));
  const load = ({ name, parallelism }) => (name === "cpu"
    ? plural(parallelism, "thread")
    : `${metric("streams_busy", { device: name })} of ${plural(parallelism, "stream")} busy`);
  const fallbacks = metric("fallbacks_total");
  show("devices",
    devices.map((device) => (device.failure
      ? row(device.name, "bad", "failed", device.description, device.failure)
      : row(device.name, "good", "in service", `${device.description} · ${load(device)}`))),
    unused.map((backend) => (isSetAside(backend)
      ? row(backend.name, "bad", "set aside", backend.reason)
      : row(backend.name, "muted", "not used", backend.reason))),
    devices.length > 1 && !calibrated &&
      h("small.row", "Until the devices are measured, AUTO chooses the CPU."),
    fallbacks > 0 &&
      h("small.row", `${plural(fallbacks, "request")} ran again on the CPU after a GPU's fault.`));
}

// parts: [colour, bytes, name].
function memoryRow(title, limit, parts, footer) {
  const share = (bytes) => `${(100 * bytes) / (limit || Infinity)}%`;
  let used = 0;
  const pieces = parts.map(([colour, bytes]) => {
    used += bytes;
    return h(`rect.${colour}`, { x: share(used - bytes), width: share(bytes), height: "100%" });
  });
  const key = ([colour, bytes, name]) => h(`small.key.${colour}`, `${name} ${size(bytes)}`);
  return h("div.row",
    h("div.spread", title, h("span", size(used), h("span.muted", ` of ${size(limit)}`))),
    h("svg.bar", { "aria-hidden": true }, pieces),
    footer ?? h("div.keys", parts.map(key)));
}

function showMemory() {
  const { limits, store, devices } = state.info;
  const bytes = (kind) => metric("memory_bytes", { kind });
  const saving = store.failure ? h("small.bad", "Saving fails")
    : store.directory ? h("small", `Saved within ${store.save_seconds} s in ${store.directory}`)
    : h("small", "Not saved to disk");
  show("memory",
    memoryRow("Host", Number(limits.memory_limit_bytes), [
      ["first", bytes("host"), "tensors"],
      ["second", bytes("networks"), "networks"],
      ["faint", bytes("host_idle"), "kept for reuse"],
    ]),
    memoryRow("Resident tensors", Number(limits.resident_limit_bytes),
      [["first", metric("resident_bytes")]], saving),
    devices.length > 1 && h("div.row.spread", "GPUs",
      h("span", size(bytes("device")), h("span.muted", ` and ${size(bytes("pinned"))} pinned`))));
}

function tensorList(title, tensors) {
  return h("div", h("h3", title), tensors.map((tensor) => {
    // An input names its resident tensor with a string, and an output with a message.
    const note = tensor.resident?.name ? `written to the resident tensor ${tensor.resident.name}`
      : tensor.resident ? `by default the resident tensor ${tensor.resident}`
      : tensor.has_default && "optional";
    return h("div.tensor",
      h("div.spread", h("code", tensor.name), h("code.muted", typeOf(tensor))),
      h("small", joined([note, tensor.description], " · ")));
  }));
}

function modelDetails(model, key, about, badge, isCallable) {
  const { command, notes } = exampleOf(model);
  const copy = state.copied === key ? "Copied" : "Copy";
  return h("details", { "data-key": key },
    h("summary", h("code", model.name), h("span.about", about), badge),
    h("div.model",
      model.failure && h("p.bad", model.failure),
      model.inputs.length > 0 && tensorList("Inputs", model.inputs),
      model.outputs.length > 0 && tensorList("Outputs", model.outputs),
      isCallable && h("div.example",
        h("div.spread", h("h3", "Example call"),
          h("button", { type: "button", "data-copy": key }, copy)),
        h("pre", command),
        h("small", notes))));
}

const failedBadge = () => h("span.state.bad", "failed");

function pipelineDetails(pipeline) {
  const { name, description, failure } = pipeline;
  const badge = failure && failedBadge();
  return modelDetails(pipeline, `pipeline ${name}`, description, badge, !failure);
}

function networkDetails(network) {
  const { name, inputs, outputs, device, failure, max_batch: maxBatch } = network;
  const isHidden = state.info.pipelines.includes(name);
  const types = (tensors) => tensors.map(typeOf).slice(0, 2).join(", ") + (tensors[2] ? ", …" : "");
  const about = joined([
    outputs.length ? `A network from ${types(inputs)} to ${types(outputs)}.` : "A network.",
    maxBatch > 0 && `Calls are joined, up to ${plural(maxBatch, "row")}.`,
    isHidden && "It runs only as a step, since a pipeline has its name.",
  ], " ");
  const badge = device ? h(`span.state.${failure ? "bad" : "good"}`, device)
    : failure ? failedBadge() : h("span.state.muted", "starting");
  return modelDetails(network, `network ${name}`, about, badge, !isHidden && outputs.length > 0);
}

function showModels() {
  const { pipeline_details: pipelines, networks } = state.info;
  const rows = [...networks.map(networkDetails), ...pipelines.map(pipelineDetails)];
  show("model-count",
    `${plural(pipelines.length, "pipeline")}, ${plural(networks.length, "network")}`);
  show("models", rows.length ? rows : empty("None is loaded from ", h("code", "--models"), "."));
}

function residentTable(tensors) {
  const columns = [
    ["Name", ""], ["Type", ""], ["Device", "wide"], ["Kept", "wide"],
    ["Version", "number"], ["Size", "number"],
  ];
  const cells = (tensor) => [
    [h("code", tensor.name), tensor.lost && h("small.bad", "lost in a GPU's fault")],
    h("code.muted", typeOf(tensor)),
    tensor.device,
    [
      tensor.transient || !state.info.store.directory ? "in memory" : "saved",
      tensor.ttl_seconds > 0 && `, until idle for ${tensor.ttl_seconds} s`,
    ],
    tensor.version,
    size(Number(tensor.bytes)),
  ];
  return table(columns, tensors.map((tensor) => ({ key: tensor.name, cells: cells(tensor) })));
}

function showResidents() {
  const { list, prefix } = state.residents ?? {};
  const total = metric("resident_tensors");
  const isCut = list?.length === RESIDENT_LIMIT && total > RESIDENT_LIMIT;
  const failure = !state.failures.metrics && state.failures.residents;
  show("resident-count",
    isCut && "the first ", (isCut || prefix) && `${list.length} of `, count(total));
  show("residents",
    failure ? empty(`They could not be listed: ${failure}`)
    : !list ? empty("Waiting for running writes to end.")
    : list.length ? residentTable(list)
    : empty(prefix ? "No name starts with that." : "There are none."));
}

// What an operator should act on, as [headline, cause].
function problemsOf(info) {
  const failing = (items) => items.filter((item) => item.failure);
  const unreported = ({ name }) => !info.model_errors.some((error) => error.name === name);
  const models = (kind, all) => failing(all).filter(unreported).map(({ name, device, failure }) => [
    `The ${kind} “${name}” ${device ? `lacks a worker, and runs on ${device}` : "is down"}.`,
    failure,
  ]);
  return [
    ...failing([info.store]).map(({ failure }) => ["Resident tensors cannot be saved.", failure]),
    ...failing(info.devices).map(({ name, failure }) => [`${name} has left service.`, failure]),
    ...info.unused_backends.filter(isSetAside).map(({ name, reason }) => [
      `${name} made the server crash, and is not used.`,
      reason,
    ]),
    ...info.model_errors.map(({ name, message, old_version_serves: serves }) => [
      `“${name}” could not be loaded.${serves ? " Its earlier version serves on." : ""}`,
      message,
    ]),
    ...models("network", info.networks),
    ...models("pipeline", info.pipeline_details),
  ];
}

function render() {
  const { info, scrape, needsToken, failures } = state;
  const outage = !needsToken && (failures.metrics ?? failures.info);
  const isReady = Boolean(info && scrape) && !needsToken;
  const since = isReady ? ` This is how it was at ${clock(scrape.time)}.` : "";
  const problems = outage ? [[`The server cannot be reached.${since}`, outage]]
    : isReady ? problemsOf(info) : [];
  const [tone, health] = needsToken ? ["muted", "Needs a token"]
    : outage ? ["bad", "Unreachable"]
    : !isReady ? ["muted", "Connecting"]
    : problems.length ? ["bad", `Serving, ${plural(problems.length, "problem")}`]
    : ["good", "Serving"];

  document.title = `${health} · Tensormill`;
  show("health", health);
  byId("health").className = `state ${tone}`;
  show("server", isReady && `${info.version} · `, location.host);
  show("problems", problems.map(([headline, cause]) =>
    h("p.problem", { "data-key": headline }, h("strong", headline), h("code", cause))));
  byId("login").hidden = !needsToken;
  byId("forget").hidden = !state.token;
  byId("content").hidden = !isReady;
  byId("content").classList.toggle("stale", Boolean(outage));
  if (!isReady) return;
  for (const view of [showTraffic, showDevices, showMemory, showModels, showResidents]) view();
}

// Reading the server

// Reads one URL again and again, with one request at a time, while the page is in view.
class Source {
  #timer;
  #reading;

  constructor(name, path, accept, { periodMs = 1000, timeoutMs = 5000 } = {}) {
    Object.assign(this, { name, path, accept, periodMs, timeoutMs });
  }

  // Drops the read that is under way, and starts anew unless there is a reason to rest.
  async restart() {
    clearTimeout(this.#timer);
    this.#reading?.abort();
    if (document.hidden || state.needsToken) return;
    const reading = (this.#reading = new AbortController());
    const { signal } = reading;
    const timeout = new Error(`no answer within ${this.timeoutMs / 1000} s`);
    this.#timer = setTimeout(() => reading.abort(timeout), this.timeoutMs);
    try {
      const headers = state.token ? { Authorization: `Bearer ${state.token}` } : {};
      const reply = await fetch(this.path(), { headers, cache: "no-store", signal });
      const text = await reply.text();
      if (reply.status === 401) return askForToken(state.token && "The server refused that token.");
      if (!reply.ok) throw new Error(`HTTP ${reply.status} ${errorIn(text)}`);
      this.accept(text);
      delete state.failures[this.name];
    } catch (error) {
      if (signal.aborted && signal.reason !== timeout) return;
      state.failures[this.name] = (signal.reason ?? error).message;
    }
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.restart(), this.periodMs);
    render();
  }
}

// The server's errors are JSON, but a proxy's may be anything.
function errorIn(text) {
  try {
    return JSON.parse(text).error ?? "";
  } catch {
    return "";
  }
}

const prefix = () => byId("prefix").value;
const sources = {
  metrics: new Source("metrics", () => "metrics", recordScrape),
  info: new Source("info", () => "v1/info", (text) => (state.info = JSON.parse(text))),
  // The list waits for running writes, so a late answer does not mean that the server is gone.
  residents: new Source("residents",
    () => `v1/residents?limit=${RESIDENT_LIMIT}&prefix=${encodeURIComponent(prefix())}`,
    (text) => (state.residents = { list: JSON.parse(text).residents, prefix: prefix() }),
    { periodMs: 2000, timeoutMs: 60_000 }),
};

function restartSources() {
  for (const source of Object.values(sources)) source.restart();
}

// The token

// Several servers may share an origin behind a proxy.
const TOKEN_KEY = `tensormill token ${ROOT}`;

// Where the browser forbids storage, the token lasts until the page is loaded again.
function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

function setToken(token) {
  Object.assign(state, { token, needsToken: !token, failures: {} });
  withStorage((storage) => storage.setItem(TOKEN_KEY, token));
  restartSources();
  render();
}

function askForToken(refusal) {
  Object.assign(state, { info: null, residents: null });
  setToken("");
  show("refusal", refusal);
  byId("token").focus();
}

// Events

async function copyExample(button) {
  const example = button.closest(".example").querySelector("pre");
  try {
    await navigator.clipboard.writeText(example.textContent);
  } catch {
    // Plain HTTP has the clipboard's API only on loopback.
    getSelection().selectAllChildren(example);
    if (!document.execCommand("copy")) return;
  }
  state.copied = button.dataset.copy;
  setTimeout(() => (state.copied = null), 1500);
  render();
}

byId("models").addEventListener("click", ({ target }) => {
  if (target.dataset.copy) copyExample(target);
});
byId("prefix").addEventListener("input", () => sources.residents.restart());
byId("forget").addEventListener("click", () => askForToken(""));
byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  setToken(byId("token").value.trim());
  byId("token").value = "";
});
document.addEventListener("visibilitychange", restartSources);

state.token = withStorage((storage) => storage.getItem(TOKEN_KEY)) ?? "";
restartSources();
render();

// Each image goes in a request of its own, so a bad one costs the others nothing.
const CLASSES_SHOWN = 3;
const PREVIEW_SIDE = 192;
const COLUMNS = ["image", "label", "probability", "nearest", "nearest_label", "unfamiliar"];
const find = (selector) => document.querySelector(selector);
const picker = find("input[type=file]");
const element = (tag, textContent) => Object.assign(document.createElement(tag), { textContent });

// A result has a name, and then a prediction and a preview, or an error and the file to try again. They are kept in
// the browser, apart for each classifier. Where it refuses that, they last until a reload.
const results = new Map();
const finished = (request) => new Promise((resolve, reject) => Object.assign(request, { onsuccess: () => resolve(request.result), onerror: reject }));
const opening = indexedDB.open(`predictions-${picker.form.dataset.classifier}`);
opening.onupgradeneeded = () => opening.result.createObjectStore("results", { keyPath: "id" });
const database = finished(opening);
const stored = (use) => database.then((opened) => finished(use(opened.transaction("results", "readwrite").objectStore("results")))).catch(() => []);

async function post(address, file) {
  const most = Number(picker.dataset.mostBytes);
  if (file.size > most) throw new Error(`It is past the limit of ${most >> 20} MiB. Reduce it.`);
  const body = new FormData();
  body.append("images", file);
  const response = await fetch(address, { method: "POST", body }).catch(() => {
    throw new Error("The server does not answer.");
  });
  if (!response.ok) throw new Error((await response.json().catch(() => ({ detail: response.statusText }))).detail);
  return response;
}

// The server draws what a browser cannot, such as a TIFF.
async function preview(file) {
  const bitmap = await createImageBitmap(file).catch(() => null);
  if (!bitmap) return (await post("/predict/preview", file)).blob();
  const factor = Math.min(1, PREVIEW_SIDE / Math.min(bitmap.width, bitmap.height));
  const canvas = new OffscreenCanvas(bitmap.width * factor, bitmap.height * factor);
  canvas.getContext("2d").drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  return canvas.convertToBlob({ type: "image/webp" });
}

function show(result) {
  const card = find("#prediction").content.firstElementChild.cloneNode(true);
  const { name, prediction, error } = result;
  const warning = error ?? (prediction?.unfamiliar ? "Unlike all labelled images, so do not trust this label." : "");
  card.querySelector("small").textContent = name;
  card.querySelector("h2").textContent = prediction?.label ?? (error ? "Not labelled" : "Waiting…");
  Object.assign(card.querySelector(".alert"), { textContent: warning, hidden: !warning });
  const again = error ? [{ id: result.id, batch: result.batch, name, file: result.file }] : [];
  Object.assign(card.querySelector("button"), { hidden: !error, onclick: () => classify(again) });
  if (result.preview) card.querySelector("img").src = URL.createObjectURL(result.preview);
  const best = Object.entries(prediction?.probabilities ?? {}).sort((one, other) => other[1] - one[1]);
  for (const [label, share] of best.slice(0, CLASSES_SHOWN)) card.querySelector("dl").append(element("dt", label), element("dd", `${(100 * share).toFixed(1)}%`));
  if (results.has(result.id)) results.get(result.id).card.replaceWith(card);
  else find("#predictions").prepend(card);
  results.set(result.id, { prediction, card, again });
}

const predictions = () => [...results].sort(([one], [other]) => one - other).flatMap(([, each]) => each.prediction ?? []);

const failed = () => [...results.values()].flatMap((each) => each.again);

function summarise() {
  find("#again").hidden = failed().length < 2;
  const [labelled, counts] = [predictions(), new Map()];
  for (const { label } of labelled) counts.set(label, (counts.get(label) ?? 0) + 1);
  find("#summary").hidden = !results.size;
  find("#summary h2").textContent = `${labelled.length} of ${results.size} images labelled`;
  const rows = [...counts].sort((one, other) => other[1] - one[1]);
  find("#summary dl").replaceChildren(...rows.flatMap(([label, count]) => [element("dt", label), element("dd", count)]));
}

async function classify(waiting) {
  waiting.toReversed().forEach(show);
  summarise();
  // After a reload, those that had to wait are there to try again.
  for (const each of waiting) stored((store) => store.put({ ...each, error: "The page was left before its turn." }));
  for (const { id, batch, name, file } of waiting) {
    let result = { id, batch, name };
    try {
      [result.prediction] = await (await post(picker.form.action, file)).json();
      result.preview = await preview(file).catch(() => null);
    } catch (error) {
      result = { id, batch, name, file, error: error.message };
    }
    if (!results.has(id)) continue;
    await stored((store) => store.put(result));
    show(result);
    summarise();
  }
}

let lastId = 0;
const nextId = () => (lastId = Math.max(lastId + 1, Date.now() * 1000));
const add = (files, batch = nextId()) => classify([...files].map((file) => ({ id: nextId(), batch, name: file.name, file })));

// A spreadsheet would run a cell that starts like a formula.
const cell = (value) => `"${String(value).replace(/^(?=\s*[=+\-@])/, "'").replaceAll('"', '""')}"`;
const table = (delimiter) => [COLUMNS, ...predictions().map((each) => COLUMNS.map((name) => each[name]))].map((row) => row.map(cell).join(delimiter) + "\r\n").join("");

find("#again").onclick = () => classify(failed());
find("#download").onclick = () => {
  const href = URL.createObjectURL(new Blob(["\ufeff", table(",")], { type: "text/csv" }));
  Object.assign(element("a"), { href, download: "predictions.csv" }).click();
};
// The clipboard's own interface is missing on a plain http address, which is how a phone comes here.
find("#copy").onclick = () => {
  const copy = (event) => {
    event.clipboardData.setData("text/plain", table("\t"));
    event.preventDefault();
  };
  document.addEventListener("copy", copy, { once: true });
  find("#copy").textContent = document.execCommand("copy") ? "Copied" : "Not copied";
  setTimeout(() => (find("#copy").textContent = "Copy"), 2000);
};
find("#clear").onclick = async () => {
  await stored((store) => store.clear());
  results.clear();
  find("#predictions").replaceChildren();
  summarise();
};
picker.addEventListener("change", () => {
  add(picker.files);
  picker.value = "";
});
document.addEventListener("dragover", (event) => {
  event.preventDefault();
  find("#drop").classList.add("over");
});
document.addEventListener("dragleave", () => find("#drop").classList.remove("over"));
document.addEventListener("drop", (event) => {
  event.preventDefault();
  find("#drop").classList.remove("over");
  add(event.dataTransfer.files);
});

// The latest batch stands first, in its own order.
(await stored((store) => store.getAll())).sort((one, other) => one.batch - other.batch || other.id - one.id).forEach(show);
summarise();

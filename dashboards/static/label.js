// The page of `label`. It shows only what the server has answered, so a label that is shown is on disk.
const KEYS = [..."1234567890"];
const CARDS_AT_ONCE = 120;
const ABOUT = {
  round: "Choose an image, and then its class. Those marked “at random” have no suggestion, and keep the figures honest.",
  suspects: "Your other labels make these look like another class. Hard images are suspects too, so look before you change one.",
  skipped: "Images that you skipped. They are not shown again in a round.",
};
const find = (selector) => document.querySelector(selector);
const make = (tag, properties = {}, ...children) => {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
};
const number = (value) => value.toLocaleString("en");
const picture = (card, large = false) => `image?${new URLSearchParams({ file: card.file, large })}`;

let [state, cards, at, limit] = [null, [], 0, CARDS_AT_ONCE];
// This tab's own changes, so that undoing never takes another tab's label.
const undoable = JSON.parse(sessionStorage.getItem("undoable") ?? "[]");
const view = () => location.hash.slice(1).split("=")[0] || "round";
const viewedClass = () => new URLSearchParams(location.hash.slice(1)).get("class");
const isOpen = (card) => !card.label && !card.skipped;

async function ask(address, body) {
  const options = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(address, options).catch(() => {
    throw new Error("The server does not answer, so that was not saved. Start it again: all that is shown is on disk.");
  });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  throw new Error(typeof detail === "string" ? detail[0].toUpperCase() + detail.slice(1) : response.statusText);
}
const read = async (address, body) => (await ask(address, body)).json();

// One thing at a time, in the order of the keys. After a failure, keys that were typed ahead would hit other images.
let [queue, failures] = [Promise.resolve(), 0];
function act(work, keepsProblem = false) {
  const before = failures;
  queue = queue.then(async () => {
    if (failures !== before) return;
    try {
      await work();
      if (!keepsProblem) find("#problem").hidden = true;
    } catch (error) {
      failures += 1;
      Object.assign(find("#problem"), { textContent: error.message, hidden: false });
      await load().catch(() => {});
    }
    sessionStorage.setItem("undoable", JSON.stringify(undoable));
    if (state) draw();
  });
}

// The second click of a double one would hit the next image.
const once = (work) => (event) => void (event.detail < 2 && act(work));

async function load(known) {
  const round = state?.round;
  state = known ?? (await read("state"));
  const shown = view();
  // A click that was meant for the old images must not land on the new ones.
  if (round && round !== state.round && shown === "round") throw new Error("Another tab has started a new round. Here it is.");
  if (shown === "round") cards = state.cards;
  else if (shown === "suspects") cards = await read("suspects");
  else if (shown === "class") cards = await read(`gallery?${new URLSearchParams({ name: viewedClass() })}`);
  else cards = shown === "skipped" ? await read("gallery") : [];
  if (shown === "counts") drawCounts(await read("counts"));
  at = Math.min(at, cards.length - 1);
}

async function change(address, body) {
  const answer = await read(address, body);
  undoable.push({ change: answer.change, file: body.file });
  await load(answer);
}

// A null skips the image. Without a name, it confirms the suggestion.
async function label(name) {
  const card = cards[at];
  if (!card || (name === undefined && (!card.suggestion || (card.label && view() === "round")))) return;
  // A suspect has a label, and skipping it keeps that.
  if (name === null && view() === "suspects") return select(at + 1);
  await change("label", { file: card.file, label: name === undefined ? card.suggestion : name, shown: card.label });
  const next = [...cards.keys()].map((step) => (at + step) % cards.length).find((place) => isOpen(cards[place]));
  // At a round's end nothing is chosen, so that one key too many changes no label.
  if (view() === "round" && next === undefined && isOpen(card)) at = -1;
  else select(view() === "round" ? (next ?? at) : at + (view() === "suspects" && name === card.label));
}

async function undo() {
  if (!undoable.length) return;
  await load(await read("undo", { change: undoable.at(-1).change }));
  const { file } = undoable.pop();
  const place = cards.findIndex((card) => card.file === file);
  select(Math.max(place, 0));
  if (file && place < 0) throw new Error(`Your last change to ${file} is undone. That image is not among these.`);
}

async function nextRound() {
  if (view() !== "round") return;
  state = await read("round", { after: state.round });
  await load(state);
  select(0);
}

async function download(name) {
  const href = URL.createObjectURL(await (await ask(name)).blob());
  make("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function enlarge() {
  if (!cards[at]) return;
  Object.assign(find("dialog img"), { src: picture(cards[at], true), alt: cards[at].file });
  find("dialog").showModal();
}

function select(place) {
  at = Math.max(Math.min(place, cards.length - 1), 0);
  limit = Math.max(limit, at + 1);
  draw();
  // The letters of a class that is being typed ahead would become commands.
  if (!document.activeElement.closest("#type")) find("#cards").children[at]?.focus();
}

function caption(card) {
  if (card.label) return ["labelled", view() === "suspects" ? `${card.label}, or ${card.suggestion}?` : card.label];
  if (card.skipped) return ["skipped", "skipped"];
  return card.suggestion ? ["suggested", `${card.suggestion}?`] : ["", card.at_random ? "at random" : "no label"];
}

function drawCards() {
  const grid = find("#cards");
  const [wanted, drawn] = [cards.slice(0, limit), new Map([...grid.children].map((each) => [each.title, each]))];
  // The same elements stay, so that pictures do not flicker and the focus is kept.
  if (wanted.map((card) => card.file).join("\n") !== [...drawn.keys()].join("\n")) {
    const fresh = (card) => make("div", { title: card.file, role: "option" }, make("img", { src: picture(card), alt: card.file, loading: "lazy" }), make("p"));
    grid.replaceChildren(...wanted.map((card) => drawn.get(card.file) ?? fresh(card)));
  }
  wanted.forEach((card, place) => {
    const [className, text] = caption(card);
    Object.assign(grid.children[place], { className, ariaSelected: place === at, tabIndex: place === Math.max(at, 0) ? 0 : -1, onclick: () => act(() => select(place)) });
    grid.children[place].lastChild.textContent = text;
  });
  find("#more").hidden = cards.length <= limit;
}

let drawnClasses = null;
function drawClasses() {
  if (drawnClasses === (drawnClasses = JSON.stringify(state.classes))) return;
  const button = ({ name }, place) => make("button", { onclick: once(() => label(name)) }, ...(KEYS[place] ? [make("kbd", {}, KEYS[place]), " "] : []), name);
  const row = ({ name, labels }) => {
    const input = make("input", { value: name, ariaLabel: `The name of ${name}`, autocomplete: "off" });
    const onsubmit = (event) => {
      event.preventDefault();
      act(async () => {
        await change("rename", { old: name, new: input.value });
        find("#add input").focus();
      });
    };
    const link = make("a", { href: `#${new URLSearchParams({ class: name })}` }, `${number(labels)} labelled`);
    return make("form", { onsubmit }, input, make("button", {}, "Rename"), link);
  };
  find("#class-buttons").replaceChildren(...state.classes.map(button));
  find("#class-list").replaceChildren(...state.classes.map(row));
  find("#names").replaceChildren(...state.classes.map(({ name }) => make("option", { value: name })));
}

function drawCounts(counts) {
  const cell = (text) => make("td", { className: "number" }, text);
  const interval = ({ low, high }) => (low === null ? "–" : `${number(low)} to ${number(high)}`);
  const row = (each) => make("tr", {}, make("td", {}, each.label), cell(number(each.count)), cell(interval(each)), cell(number(each.predicted)));
  find("#counts tbody").replaceChildren(...counts.map(row));
}

function accuracyText({ accuracy, skipped_at_random: skipped }) {
  if (!accuracy) return "The accuracy comes from images drawn at random, each predicted before you label it. It starts in the second round.";
  const [percent, low, high] = [accuracy.percent, accuracy.low, accuracy.high].map(Math.round);
  const text = `Accuracy ${percent}% (95% interval ${low} to ${high}), from the latest ${accuracy.images} images drawn at random alone, each predicted before you labelled it.`;
  return skipped ? `${text} It and the counts cannot speak for images like the ${skipped} of those that you skipped.` : text;
}

function draw() {
  const shown = view();
  for (const each of document.querySelectorAll("[data-views]")) each.hidden = !each.dataset.views.split(" ").includes(shown);
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${shown}` ? "page" : null;
  find("#title").textContent = { round: `round ${state.round}`, class: viewedClass() }[shown] ?? shown;
  const elsewhere = state.elsewhere ? ` ${number(state.elsewhere)} more rows of the table name no image here.` : "";
  find("#progress").textContent = `${number(state.labelled)} of ${number(state.images)} images are labelled.${elsewhere}`;
  find("#accuracy").textContent = accuracyText(state);
  find("#about").textContent = cards.length || find("#cards").hidden ? (ABOUT[shown] ?? "") : "There are no images to show here.";
  find("#lost").hidden = !state.lost;
  find("#lost span").textContent = `${number(state.lost)} label(s) that you gave here are no longer in the table.`;
  find("#undo").disabled = !undoable.length;
  find("#confirm span").textContent = shown === "suspects" ? `Change to ${cards[at]?.suggestion ?? "…"}` : "Confirm";
  find("#skip span").textContent = shown === "suspects" ? "Keep" : "Skip";
  find("#confirm").disabled = !cards[at]?.suggestion;
  find("#next").classList.toggle("due", !cards.some(isOpen));
  drawClasses();
  drawCards();
}

const across = () => getComputedStyle(find("#cards")).gridTemplateColumns.split(" ").length;
const ACTIONS = {
  ArrowLeft: () => select(at - 1),
  ArrowRight: () => select(at + 1),
  ArrowUp: () => select(at - across()),
  ArrowDown: () => select(at + across()),
  Enter: () => label(),
  s: () => label(null),
  u: undo,
  n: nextRound,
  z: enlarge,
  ...Object.fromEntries(KEYS.map((key, place) => [key, () => state.classes[place] && label(state.classes[place].name)])),
};
document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (key === "Escape" && target.closest("#type")) {
    target.blur();
    act(() => select(at));
  }
  const isTaken = target.closest("input, dialog") || (key === "Enter" && target.closest("a, button"));
  if (isTaken || event.ctrlKey || event.metaKey || event.altKey || (find("#cards").hidden && key !== "u")) return;
  if (key === "t") find("#type input").focus();
  // A key that is held down must not label a whole round.
  else if (ACTIONS[key] && (!event.repeat || key.startsWith("Arrow"))) act(ACTIONS[key]);
  if (key === "t" || ACTIONS[key]) event.preventDefault();
});
for (const [id, key] of Object.entries({ confirm: "Enter", skip: "s", undo: "u", next: "n", enlarge: "z" }))
  find(`#${id}`).onclick = once(ACTIONS[key]);
for (const [id, work] of Object.entries({ type: label, add: (name) => change("add", { name }) }))
  find(`#${id}`).onsubmit = (event) => {
    event.preventDefault();
    const input = event.target.elements.name;
    const name = input.value;
    input.value = "";
    if (id === "type") input.blur();
    act(() => work(name));
  };
for (const each of document.querySelectorAll("[data-restore]")) each.onclick = () => act(() => change("lost", { restore: each.dataset.restore === "true" }));
for (const each of document.querySelectorAll("[data-download]")) each.onclick = () => act(() => download(each.dataset.download));
find("#more").onclick = () => act(() => (limit += CARDS_AT_ONCE));

async function enter() {
  limit = CARDS_AT_ONCE;
  await load();
  select(Math.max(cards.findIndex(isOpen), 0));
}
window.addEventListener("hashchange", () => act(enter));
// Another tab or a spreadsheet may have changed the table meanwhile.
window.addEventListener("focus", () => act(load, true));
act(enter);

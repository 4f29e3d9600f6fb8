// Every page works without this file. It applies filters at once, copies commands and follows the store.
const POLL_MILLISECONDS = 2000;

// An arrow key changes a closed select at each press, so by keyboard a choice waits for Enter or the button.
let browsing = false;
document.addEventListener("keydown", ({ target, key }) => {
  browsing = target.matches("select") && key !== "Enter";
  if (target.matches("select") && key === "Enter") target.form.requestSubmit();
});
for (const kind of ["keyup", "pointerdown"]) document.addEventListener(kind, () => (browsing = false));
document.addEventListener("change", ({ target }) => browsing || target.form?.requestSubmit());

// A choice or a sort opens a new page, on which the same control gets the focus back.
const describe = ({ name, value, dataset }) => ({ name, value, sort: dataset.sort });
const controlsLike = ({ name, value, sort }) =>
  sort
    ? [...document.querySelectorAll("[data-sort]")].filter((each) => each.dataset.sort === sort)
    : [...document.getElementsByName(name)].filter((each) => each.type !== "hidden" && (each.type !== "checkbox" || each.value === value));
function refocus(described, options) {
  for (const control of described ? controlsLike(described) : []) {
    control.closest("details")?.toggleAttribute("open", true);
    control.focus(options);
  }
}
const remember = (control) => sessionStorage.setItem("focus", JSON.stringify(describe(control)));
document.addEventListener("submit", () => remember(document.activeElement));
document.addEventListener("click", ({ target }) => target.dataset.sort && remember(target));
// Only once the page has gone to its address's fragment, which takes the focus away.
window.addEventListener("load", () => {
  refocus(JSON.parse(sessionStorage.getItem("focus")));
  sessionStorage.removeItem("focus");
});

// After Back, a browser restores the choice that led away, above this page's figures.
window.addEventListener("pageshow", () => document.querySelectorAll("form").forEach((form) => form.reset()));

const offerCopying = () => document.querySelectorAll("[data-copy]").forEach((each) => (each.hidden = !navigator.clipboard));
document.addEventListener("click", async ({ target }) => {
  if (!target.dataset.copy) return;
  await navigator.clipboard.writeText(document.getElementById(target.dataset.copy).textContent);
  target.textContent = "Copied";
});

// Only a part that the server changed is replaced, so pictures, selected text and open details stay.
const parts = (page) => [...page.querySelector("main").children];
let served = parts(document).map((part) => part.outerHTML);

async function read(address) {
  const response = await fetch(address);
  if (response.status >= 500) throw new Error(response.statusText);
  return response.text();
}

async function refresh() {
  const page = new DOMParser().parseFromString(await read(location.href), "text/html");
  const [before, after] = [parts(document), parts(page)];
  const markup = after.map((part) => part.outerHTML);
  const wanted = after.map((part, place) => {
    const same = served.indexOf(markup[place]);
    if (same < 0) return part;
    served[same] = null;
    return before[same];
  });
  const [main, focused] = [document.querySelector("main"), document.activeElement];
  for (const part of before) if (!wanted.includes(part)) part.remove();
  wanted.forEach((part, place) => main.children[place] === part || main.insertBefore(part, main.children[place] ?? null));
  if (!focused.isConnected) refocus(describe(focused), { preventScroll: true });
  served = markup;
  document.title = page.title;
  offerCopying();
}

// The stamp changes with the store, and costs far less than a page.
let seen = null;
async function catchUp() {
  const stamp = await read("/stamp");
  if (stamp !== seen || document.querySelector("[data-live]")) await refresh();
  seen = stamp;
}

async function follow() {
  for (;;) {
    await new Promise((wake) => setTimeout(wake, POLL_MILLISECONDS));
    if (!document.hidden) document.getElementById("offline").hidden = await catchUp().then(() => true, () => false);
  }
}

offerCopying();
follow();

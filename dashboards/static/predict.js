// Each image goes in a request of its own, so a bad one costs the others nothing.
const CLASSES_SHOWN = 3;
const picker = document.querySelector("input[type=file]");
const drop = document.getElementById("drop");

async function ask(file) {
  const most = Number(picker.dataset.mostBytes);
  if (file.size > most) throw new Error(`It is past the limit of ${most >> 20} MiB. Reduce it.`);
  const body = new FormData();
  body.append("images", file);
  const response = await fetch(picker.form.action, { method: "POST", body }).catch(() => {
    throw new Error("The server does not answer.");
  });
  const answer = await response.json().catch(() => ({ detail: response.statusText }));
  if (!response.ok) throw new Error(answer.detail);
  return answer[0];
}

function warn(card, text) {
  Object.assign(card.querySelector(".alert"), { textContent: text, hidden: false });
}

function show(card, file, prediction) {
  const picture = card.querySelector("img");
  picture.onload = picture.onerror = () => URL.revokeObjectURL(picture.src);
  picture.src = URL.createObjectURL(file);
  card.querySelector("h2").textContent = prediction.label;
  if (prediction.unfamiliar) warn(card, "Unlike all labelled images, so do not trust this label.");
  const best = Object.entries(prediction.probabilities).sort((one, other) => other[1] - one[1]);
  for (const [name, share] of best.slice(0, CLASSES_SHOWN)) {
    const element = (tag, textContent) => Object.assign(document.createElement(tag), { textContent });
    card.querySelector("dl").append(element("dt", name), element("dd", `${(100 * share).toFixed(1)}%`));
  }
}

async function classify(files) {
  const cards = files.map(() => document.getElementById("prediction").content.firstElementChild.cloneNode(true));
  cards.forEach((card, place) => (card.querySelector("small").textContent = files[place].name));
  document.getElementById("predictions").prepend(...cards);
  for (const [place, card] of cards.entries()) {
    try {
      show(card, files[place], await ask(files[place]));
    } catch (error) {
      card.querySelector("h2").textContent = "Not labelled";
      warn(card, error.message);
    }
  }
}

picker.addEventListener("change", () => {
  classify([...picker.files]);
  picker.value = "";
});
document.addEventListener("dragover", (event) => {
  event.preventDefault();
  drop.classList.add("over");
});
document.addEventListener("dragleave", () => drop.classList.remove("over"));
document.addEventListener("drop", (event) => {
  event.preventDefault();
  drop.classList.remove("over");
  classify([...event.dataTransfer.files]);
});

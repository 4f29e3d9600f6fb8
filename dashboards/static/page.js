// Every page works without this file. It applies filters at once, copies commands and follows a running sweep.
const POLL_MILLISECONDS = 2000;

document.addEventListener("change", (event) => event.target.form?.requestSubmit());

for (const button of document.querySelectorAll("[data-copy]")) {
  button.hidden = !navigator.clipboard;
  button.addEventListener("click", async () => {
    await navigator.clipboard.writeText(document.getElementById(button.dataset.copy).textContent);
    button.textContent = "Copied";
  });
}

// Only a part that the server changed is replaced, so pictures, selected text and open details stay.
const parts = (page) => [...page.querySelectorAll("main > [id]")];
const served = new Map(parts(document).map((part) => [part.id, part.outerHTML]));

async function refresh() {
  const response = await fetch(location.href);
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const part of parts(page)) {
    if (served.get(part.id) === part.outerHTML) continue;
    served.set(part.id, part.outerHTML);
    document.getElementById(part.id).replaceWith(part);
  }
}

async function follow() {
  while (document.querySelector("[data-live]")) {
    await new Promise((wake) => setTimeout(wake, POLL_MILLISECONDS));
    if (document.hidden) continue;
    document.getElementById("offline").hidden = await refresh().then(() => true, () => false);
  }
}

follow();

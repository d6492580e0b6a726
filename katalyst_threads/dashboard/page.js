// Refreshes the page in place, so that scroll, focus, selection, filter and open rows all stay.
const REFRESH_MS = 3000;
const MOST_OPEN = 100;
const byId = (id) => document.getElementById(id);
const rows = () => [...byId("jobs").children];
let timer;
let latest = 0;

function filter() {
  const words = byId("filter").value.toLowerCase().split(/\s+/);
  for (const row of rows()) {
    const matches = words.every((word) => row.dataset.words.toLowerCase().includes(word));
    row.hidden = !matches || (byId("troubled").checked && !row.classList.contains("troubled"));
  }
  byId("empty").hidden = rows().some((row) => !row.hidden);
}

// Changes only the nodes that differ. Whether a row is open or hidden is the reader's business.
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old.nodeType === Node.TEXT_NODE) return void (old.data = fresh.data);
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open" || name === "hidden") continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  const [olds, freshes] = [[...old.childNodes], [...fresh.childNodes]];
  freshes.forEach((node, index) => (olds[index] ? morph(olds[index], node) : old.append(node)));
  olds.slice(freshes.length).forEach((node) => node.remove());
}

function show(page) {
  const anchor = scrollY > 0 && rows().find((row) => row.getBoundingClientRect().bottom > 0);
  const top = anchor && anchor.getBoundingClientRect().top;
  const freshRows = [...page.getElementById("jobs").children];
  document.title = page.title;
  for (const id of ["as-of", "health"]) morph(byId(id), page.getElementById(id));
  const kept = new Set(freshRows.map((row) => row.id));
  for (const row of rows()) if (!kept.has(row.id)) row.remove();
  for (const row of freshRows) byId(row.id) ? morph(byId(row.id), row) : byId("jobs").append(row);
  filter();
  if (anchor && anchor.offsetParent) scrollBy(0, anchor.getBoundingClientRect().top - top);
}

async function refresh() {
  clearTimeout(timer);
  const turn = ++latest;
  const url = new URL(location.href);
  url.username = url.password = "";
  url.searchParams.delete("open");
  const open = rows().filter((row) => row.open).slice(0, MOST_OPEN);
  for (const row of open) url.searchParams.append("open", row.id);
  let stale = false;
  try {
    const text = await (await fetch(url, { signal: AbortSignal.timeout(10000) })).text();
    if (turn === latest) show(new DOMParser().parseFromString(text, "text/html"));
  } catch {
    stale = true; // No answer, or not this page: a login form, say.
  }
  if (turn !== latest) return;
  byId("stale").hidden = !stale;
  if (!document.hidden) timer = setTimeout(refresh, REFRESH_MS);
}

addEventListener("input", filter);
addEventListener("toggle", (event) => event.target.open && refresh(), true);
addEventListener("visibilitychange", () => document.hidden || refresh());
byId("health").addEventListener("click", (event) => {
  const row = event.target.hash && byId(event.target.hash.slice(1));
  if (!row) return;
  byId("filter").value = "";
  filter();
  row.open = true;
});
filter();
timer = setTimeout(refresh, REFRESH_MS);

// Refreshes the page in place, and says why if it cannot. The page works without this.
const REFRESH_MS = 3000;
const HIDDEN_REFRESH_MS = 30000; // A tab in the background still shows its title.
const TIMEOUT_MS = 15000;
const TYPING_PAUSE_MS = 150;
const MOST_OPEN = 50; // Each adds to the URL.

const byId = (id) => document.getElementById(id);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
let view = new URLSearchParams(location.search);
let latestRefresh = 0;
let refreshTimer;
let shownAt = Date.now();

// Returns the response with its page, or else the error. A redirect leads to a sign-in.
async function request(route, query, options = {}) {
  // Unlike `location.href`, this has no credentials, which fetch() would reject.
  const url = new URL(route, location.origin + location.pathname);
  url.search = query;
  try {
    const response = await fetch(url, {
      headers: { "X-Katalyst-Page": "1" },
      redirect: "manual",
      signal: AbortSignal.timeout(TIMEOUT_MS),
      ...options,
    });
    return { response, page: new DOMParser().parseFromString(await response.text(), "text/html") };
  } catch (error) {
    return { error };
  }
}

function refreshIn(delay) {
  latestRefresh++; // An answer that is on its way no longer counts.
  clearTimeout(refreshTimer);
  refreshTimer = setTimeout(refresh, delay);
}

async function refresh() {
  const number = ++latestRefresh;
  clearTimeout(refreshTimer);
  const answer = await request("", currentQuery());
  if (number !== latestRefresh) return;
  refreshIn(document.hidden ? HIDDEN_REFRESH_MS : REFRESH_MS);
  const main = answer.page?.getElementById("listing")?.closest("main");
  if (!main) showOutage(causeOf(answer));
  else if (main.hasAttribute("data-store-is-down")) showStoreOutage(answer.page);
  else showPage(answer.page);
}

// Some sites answer 200 with their sign-in form.
function isSignedOut({ response, page }) {
  if (!response || page.querySelector("#health.bad")) return false;
  return response.ok || response.type === "opaqueredirect" || [401, 403].includes(response.status);
}

function causeOf(answer) {
  const { error, response, page } = answer;
  if (isSignedOut(answer)) {
    const text = "Your sign-in has expired or lost its access.";
    return { title: "Sign in again", text, link: "Sign in again" };
  }
  let text = page?.getElementById("message")?.textContent;
  if (error?.name === "TimeoutError") {
    text = "The server took too long to answer. It, or a database that it needs, may be frozen.";
  }
  text ??= error ? "The server does not answer." : `The server answers with ${response.status}.`;
  return { title: "Out of date", text };
}

// Also puts the view in the address bar, so that a reload or a shared link shows the same.
function currentQuery() {
  view.delete("open");
  for (const details of all("details[open]").slice(0, MOST_OPEN)) view.append("open", details.id);
  const search = String(view) && `?${view}`;
  if (search !== location.search) history.replaceState(null, "", `./${search}`);
  const query = new URLSearchParams(view);
  for (const row of all(".job").filter(isInUse).slice(0, 3)) query.append("keep", row.dataset.key);
  for (const watch of watchedCalls()) query.append("watch", watch);
  return query;
}

function showPage(page) {
  const focusedRow = document.activeElement.closest(".job");
  const restorePosition = rememberPosition();
  const freshIds = new Set(all("[id]", page).map((each) => each.id));
  shownAt = Date.now();
  document.title = page.title;
  document.body.classList.remove("out-of-date");
  byId("outage").replaceChildren();
  document.querySelector("main").className = page.querySelector("main").className;
  for (const part of all("[data-live]", page)) patch(byId(part.id), part, freshIds);
  restorePosition();
  showBusyForms();
  showFollowUps(page);
  endOutageMessages();
  // The button that had the focus may be gone, as after Remove.
  if (focusedRow?.isConnected && document.activeElement === document.body) {
    focusedRow.querySelector("summary").focus({ preventScroll: true });
  }
}

// The rows stay as they were last read, as each worker remembers something else of them.
function showStoreOutage(page) {
  patch(byId("health"), page.getElementById("health"), new Set());
  for (const cell of all(".job:not(.stale) .state")) {
    const mark = document.createElement("span");
    cell.append(Object.assign(mark, { className: "mark doubtful", textContent: "stale" }));
    cell.closest(".job").classList.add("stale");
  }
  showOutage({ title: "The store is unavailable", text: "The store cannot be read." });
}

function showOutage({ title, text, link }) {
  const seconds = Math.round((Date.now() - shownAt) / 1000);
  const age = seconds < 120 ? `${seconds} s` : `${Math.round(seconds / 60)} min`;
  document.title = `${title} · Jobs`;
  document.body.classList.add("out-of-date");
  byId("health").className = "doubtful";
  byId("health").querySelector("h2").textContent = title;
  for (const message of all("#result .bad")) message.classList.add("of-outage");
  const outage = byId("outage");
  if (outage.firstChild?.data !== `${text} `) { // A screen reader would announce it again.
    const reload = Object.assign(document.createElement("a"), { href: "", textContent: link });
    outage.replaceChildren(`${text} `, document.createElement("span"), ...(link ? [reload] : []));
    outage.querySelector("span").ariaLive = "off";
  }
  outage.querySelector("span").textContent = `What is shown is ${age} old. `;
}

function show(form) {
  view = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
}

function search() {
  show(byId("search"));
  for (const details of all(".job details[open]")) details.open = false; // An open row would stay.
  refreshIn(TYPING_PAUSE_MS);
}

function onSubmit(event) {
  event.preventDefault();
  const form = event.target;
  if (form.matches(".controls")) {
    post(form, event.submitter);
  } else if (form.matches(".query")) {
    show(form);
    refreshIn(0);
  } else search();
}

function onToggle({ target }) {
  const owner = target.matches(".job > details") ? target.parentElement : target;
  if (target.open && owner.querySelector(":scope > .more > .load")) refreshIn(0);
  else currentQuery();
}

function onKey(event) {
  if (event.key === "Escape") byId("result").replaceChildren();
  if (event.key === "/" && !event.target.matches("input") && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    byId("search").elements.q.focus();
  }
}

addEventListener("submit", onSubmit);
addEventListener("toggle", onToggle, true);
addEventListener("keydown", onKey);
addEventListener("visibilitychange", () => document.hidden || refreshIn(0));
byId("search").addEventListener("input", search);
document.body.classList.add("scripted");
refreshIn(REFRESH_MS);

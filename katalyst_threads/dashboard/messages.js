// The messages about what came of the reader's actions. Each action has its own.
const GOOD_SHOWN_MS = 10000;
const WATCHED_MS = 60000;
const MOST_WATCHED = 5;

const watches = new Map(); // Each call that was just run, with its message and until when.

// `tone` is good, doubtful or bad. Only a good message goes by itself.
function showMessage(text, tone, watch) {
  const close = Object.assign(document.createElement("button"), { textContent: "×" });
  close.ariaLabel = "Close";
  const message = Object.assign(document.createElement("p"), { className: tone });
  message.append(text, close);
  close.addEventListener("click", () => message.remove());
  for (const older of all("#result .good").slice(0, -MOST_WATCHED + 1)) older.remove();
  byId("result").append(message);
  if (tone === "good") setTimeout(() => message.remove(), GOOD_SHOWN_MS);
  if (watch) watches.set(watch, { message, until: Date.now() + WATCHED_MS });
  return message;
}

function watchedCalls() {
  for (const [watch, { until }] of watches) if (until < Date.now()) watches.delete(watch);
  return [...watches.keys()].slice(-MOST_WATCHED);
}

function showFollowUps(page) {
  for (const found of all("#follow-ups p", page)) {
    const watched = watches.get(found.dataset.watch);
    if (!watched) continue;
    watches.delete(found.dataset.watch);
    watched.message.remove();
    showMessage(found.textContent, "bad");
  }
}

// What was not done is still worth knowing, so only its colour goes at once.
function endOutageMessages() {
  for (const message of all("#result .of-outage")) {
    message.className = "cancelled";
    setTimeout(() => message.remove(), GOOD_SHOWN_MS);
  }
}

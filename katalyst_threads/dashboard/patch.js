// Makes a part of the page match a newer copy of it, changing only the nodes that differ. Replacing
// it would lose the focus, the selection, typed text and what is open.

function holdsSelection(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

// Moving a node takes the focus and the selection out of it, and its button from under the pointer.
function isInUse(node) {
  return node.contains(document.activeElement) || holdsSelection(node) || isPointedAt(node);
}

// What the reader is reading or is about to press stays, although the newer page lacks it.
function mustStay(node, freshIds) {
  const opened = node.querySelectorAll ? all("td details[open]", node) : [];
  const isBeingRead = opened.some((details) => !freshIds.has(details.id));
  return isBeingCopied(node) || isBeingRead || (node.matches?.("tr, section") && isPointedAt(node));
}

// Selected text in an open row stays as it is, so that it can be copied. Elsewhere it does not,
// or selecting everything would stop the whole page from refreshing.
function isBeingCopied(node) {
  return Boolean(node.parentElement.closest(".more")) && holdsSelection(node);
}

function patch(old, fresh, freshIds) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType === Node.TEXT_NODE) {
    if (!isBeingCopied(old)) old.data = fresh.data;
    return;
  }
  patchAttributes(old, fresh);
  patchChildren(old, fresh, freshIds);
}

function patchAttributes(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue; // The reader sets `open`.
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
}

// Children are paired by their `data-key` or id, and otherwise in order among those of their type.
function childrenByKey(parent) {
  const children = new Map();
  const seen = new Map();
  for (const node of parent.childNodes) {
    const kind = `${node.nodeName} ${node.dataset?.key ?? node.id ?? ""}`;
    seen.set(kind, (seen.get(kind) ?? 0) + 1);
    children.set(`${kind} ${seen.get(kind)}`, node);
  }
  return children;
}

function patchChildren(old, fresh, freshIds) {
  const oldChildren = childrenByKey(old);
  const freshChildren = childrenByKey(fresh);
  const keepsOrder = old.matches("#jobs, tbody") && isPointedAt(old);
  for (const [key, node] of oldChildren) {
    if (freshChildren.has(key)) continue;
    if (!mustStay(node, freshIds)) node.remove();
    else if (!isBeingCopied(node)) markAsGone(node);
  }
  let next = old.firstChild;
  for (const [key, freshNode] of freshChildren) {
    const node = oldChildren.get(key);
    if (node) patch(node, freshNode, freshIds);
    // A node that is in use stays, and the others move around it.
    if (node && (node === next || keepsOrder || isInUse(node))) next = node.nextSibling;
    else old.insertBefore(node ?? freshNode, next);
  }
}

function markAsGone(node) {
  node.classList.add("gone");
  for (const button of all("button", node)) button.disabled = true;
}

// Makes a part of the page match a newer copy of it, changing only the nodes that differ. Replacing
// it would lose the focus, the selection, typed text and what is open.

function holdsSelection(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

// Moving a node takes the focus and the selection out of it.
function isInUse(node) {
  return node.contains(document.activeElement) || holdsSelection(node);
}

// Selected text in an open row stays as it is, so that it can be copied. Elsewhere it does not,
// or selecting everything would stop the whole page from refreshing.
function isBeingCopied(node) {
  return Boolean(node.parentElement.closest(".more")) && holdsSelection(node);
}

function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType === Node.TEXT_NODE) {
    if (!isBeingCopied(old)) old.data = fresh.data;
    return;
  }
  patchAttributes(old, fresh);
  patchChildren(old, fresh);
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

function patchChildren(old, fresh) {
  const oldChildren = childrenByKey(old);
  const freshChildren = childrenByKey(fresh);
  for (const [key, node] of oldChildren) {
    if (!freshChildren.has(key) && !isBeingCopied(node)) node.remove();
  }
  let next = old.firstChild;
  for (const [key, freshNode] of freshChildren) {
    const node = oldChildren.get(key);
    if (node) patch(node, freshNode);
    // A node that is in use stays, and the others move around it.
    if (node && (node === next || isInUse(node))) next = node.nextSibling;
    else old.insertBefore(node ?? freshNode, next);
  }
}


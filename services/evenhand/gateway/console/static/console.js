// Keeps a live page fresh, and works the slider. Every page is complete without this.

const PAUSE_MS = 2000;
const TIMEOUT_MS = 30000;
let pointerMoved = -Infinity;

// What someone is typing in, aiming at or copying from must not move.
function inUse(element) {
  if (!element.matches("form, tbody, ul, ol, .verdict")) return false;
  const selection = getSelection();
  return (
    element.querySelector(":focus-visible, :active, input:focus, select:focus") !== null ||
    (element.matches(":hover") && performance.now() - pointerMoved < PAUSE_MS) ||
    (!selection.isCollapsed && selection.containsNode(element, true))
  );
}

// Changing nodes in place keeps the focus, the scrolling and what has been unfolded.
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE || old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (inUse(old)) return;
  for (const { name } of [...old.attributes]) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { namespaceURI, name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttributeNS(namespaceURI, name, value);
  }
  const olds = [...old.childNodes];
  const freshes = [...fresh.childNodes];
  freshes.forEach((child, place) => (place < olds.length ? patch(olds[place], child) : old.append(child)));
  olds.slice(freshes.length).forEach((child) => child.remove());
}

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (response.status === 401 || response.redirected) return location.reload();
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!page.getElementById("main")) throw new Error("Something other than the console answered.");
  document.title = page.title;
  patch(document.body, page.body);
}

// A page that is slow to make is asked for less often.
async function follow(pause) {
  while (document.querySelector("[data-live]")) {
    await new Promise((resolve) => setTimeout(resolve, pause));
    if (document.hidden) continue;
    const began = performance.now();
    try {
      await refresh();
      pause = Math.min(Math.max(PAUSE_MS, 5 * (performance.now() - began)), TIMEOUT_MS);
    } catch {
      document.getElementById("offline").hidden = false;
    }
  }
}

// A browser withholds the cookie when a link on another site leads here, but not from this page's own requests.
async function resume(form) {
  if (document.referrer.startsWith(`${location.origin}/`)) return;
  const target = form.elements.next.value;
  if ((await fetch(target)).status !== 401) location.replace(target);
}

addEventListener("pointermove", () => (pointerMoved = performance.now()));

addEventListener("input", ({ target }) => {
  if (target.type !== "range") return;
  const [first, newest] = [Number(target.dataset.first), Number(target.dataset.newest)];
  const moment = new Date(first + ((newest - first) * target.value) / target.max).toISOString();
  target.form.elements.at.value = target.value === target.max ? "" : moment;
  target.setAttribute("aria-valuetext", moment);
});

// By keyboard it takes Enter, or each arrow would load a page.
addEventListener("pointerup", ({ target }) => {
  if (target.type === "range") target.form.requestSubmit();
});

addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input, select") && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    document.getElementById("find")?.focus();
  }
});

const signIn = document.getElementById("sign-in");
if (signIn) resume(signIn);
else follow(PAUSE_MS);

// Zoom and search for the flame graph that this script is embedded in.
// Names are only ever read and written as text.

const HINT = "Click a frame to zoom, and Esc or the top frame to go back.";

/**
 * @typedef {object} Frame
 * @property {Element} group
 * @property {Element} box
 * @property {Element} label
 * @property {string} name
 * @property {string} bare The name without parameters.
 * @property {string} facts
 * @property {number} depth
 * @property {number} start
 * @property {number} weight
 * @property {number} index
 * @property {number} end The index of the first frame after those inside this one.
 */

/** @param {string} id */
const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

const graph = element("frames");
const search = /** @type {HTMLInputElement} */ (element("search"));
const margin = Number(graph.dataset.margin);
const letterWidth = Number(graph.dataset.letter);
const stack = readFrames();
const byGroup = new Map(stack.map((frame) => [frame.group, frame]));
let zoomed = stack[0];

/** @returns {Frame[]} Each frame, followed by those inside it. */
function readFrames() {
  const groups = [...graph.children];
  /** @type {Frame[]} */
  const unfinished = [];
  return groups.map((group, index) => {
    const [title, box, label, description] = group.children;
    const [name, facts] = (title.textContent ?? "").split("\n");
    const [depth, start, weight] = (group.getAttribute("data-at") ?? "").split(" ").map(Number);
    for (const finished of unfinished.splice(depth)) {
      finished.end = index;
    }
    const bare = description?.textContent ?? name;
    const end = groups.length;
    const frame = { group, box, label, name, bare, facts, depth, start, weight, index, end };
    unfinished.push(frame);
    return frame;
  });
}

/**
 * Shortens a name to its bare form, then by its outer scopes, then by its end.
 * @param {Frame} frame
 * @param {number} room In letters.
 */
function caption({ name, bare }, room) {
  if (name.length <= room || room < 3) {
    return name.length <= room ? name : "";
  }
  let rest = bare;
  while (rest.length > room && rest.includes("::")) {
    rest = rest.slice(rest.indexOf("::") + 2);
  }
  return rest.length <= room ? rest : `${rest.slice(0, room - 1)}…`;
}

/** @param {Frame} target */
function zoom(target) {
  zoomed = target;
  const span = 100 - 2 * margin;
  const scale = span / Math.max(target.weight, 1);
  const letters = document.documentElement.clientWidth / 100 / letterWidth;
  for (const frame of stack) {
    const isOuter = frame.index < target.index && target.index < frame.end;
    const isInner = target.index <= frame.index && frame.index < target.end;
    frame.group.classList.toggle("outer", isOuter);
    frame.group.classList.toggle("hidden", !isOuter && !isInner);
    if (isOuter || isInner) {
      const x = `${margin + (isOuter ? 0 : (frame.start - target.start) * scale)}%`;
      const width = isOuter ? span : frame.weight * scale;
      frame.box.setAttribute("x", x);
      frame.box.setAttribute("width", `${width}%`);
      frame.label.setAttribute("x", x);
      frame.label.textContent = caption(frame, Math.floor(width * letters - 0.5));
    }
  }
}

function highlight() {
  const text = search.value.toLowerCase();
  let matched = 0;
  let countedUntil = 0;
  // Frames that are too narrow to draw may match too, so the share is a range.
  let unseen = undrawn(stack[0]);
  for (const frame of stack.slice(1)) {
    const isMatch = text !== "" && frame.name.toLowerCase().includes(text);
    frame.group.classList.toggle("match", isMatch);
    if (isMatch && frame.index >= countedUntil) {
      matched += frame.weight;
      countedUntil = frame.end;
    } else if (frame.index >= countedUntil) {
      unseen += undrawn(frame);
    }
  }
  const whole = Math.max(stack[0].weight, 1);
  const [least, most] = [matched, matched + unseen].map((it) => ((100 * it) / whole).toFixed(2));
  const share = least === most ? least : `${least}% to ${most}`;
  element("matched").textContent = text === "" ? "" : `${share}% match`;
}

/** @param {Frame} frame */
function undrawn(frame) {
  return Number(frame.group.getAttribute("data-undrawn"));
}

/** @param {Event} event */
function frameAt(event) {
  const group = event.target instanceof Element && event.target.parentElement;
  return group ? byGroup.get(group) : undefined;
}

document.addEventListener("click", (event) => {
  const frame = frameAt(event);
  if (frame) {
    zoom(frame);
  }
});
document.addEventListener("mouseover", (event) => {
  const frame = frameAt(event);
  element("details").textContent = frame ? `${frame.facts}: ${frame.name}` : HINT;
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && search.value !== "") {
    search.value = "";
    highlight();
  } else if (event.key === "Escape") {
    search.blur();
    zoom(stack[0]);
  } else if (event.key === "/" && event.target !== search) {
    event.preventDefault();
    search.focus({ preventScroll: true });
  }
});
search.addEventListener("input", highlight);
window.addEventListener("resize", () => zoom(zoomed));
window.addEventListener("scroll", () => {
  element("header").setAttribute("transform", `translate(0 ${window.scrollY})`);
});

document.documentElement.setAttribute("width", "100%");
element("details").textContent = stack[0].weight > 0 ? HINT : "There are no samples.";
zoom(zoomed);

// Elements. Text enters the page only as text nodes, never as markup, so a label stays a label.
"use strict";

const byId = (id) => document.getElementById(id);

/** el("p.note", {hidden: true}, "text", child): a tag with its classes, properties and children. */
function el(tagAndClasses, properties = {}, ...children) {
  const [tag, ...classes] = tagAndClasses.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  element.append(...children.filter(Boolean));
  return element;
}

/** Replaces the children. The keyboard stays on the control of the same `name`, or in its place. */
function refill(parent, children) {
  const controls = () => [...parent.querySelectorAll("a, button, select")];
  const focused = document.activeElement;
  const place = controls().indexOf(focused);
  parent.replaceChildren(...children.filter(Boolean));
  if (place < 0) return;
  const after = controls();
  const heir = after.find(({ name }) => name === focused.name) ?? after[place] ?? after.at(-1);
  heir?.focus({ preventScroll: true });
}

/** Refills only when `signature` changes, or a menu would close under the reader at each poll. */
function offer(parent, signature, children) {
  const text = JSON.stringify(signature);
  if (parent.signature === text) return false;
  parent.signature = text;
  refill(parent, children());
  return true;
}

const say = (parent, text) => offer(parent, text, () => [text]);

/** Gives a menu its `[value, text]` options, and chooses one. */
function fillMenu(menu, options, chosen) {
  const option = ([value, text]) => el("option", { value, selected: value === chosen }, text);
  offer(menu, [options, chosen], () => options.map(option));
}

/** A bin's name in full. `bdi` keeps right-to-left text from reordering its neighbours. */
const label = (name) => el("bdi.label", {}, visible(name));

/** One entry of a legend. */
const key = (mark, text) => el("span.key", {}, el(`i.mark.${mark}`), text);

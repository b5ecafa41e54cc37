// Building elements. Text only ever enters the page as text nodes and attribute values.

const CONTROLS = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]/g;

const byId = (id) => document.getElementById(id);
const mainElement = () => document.querySelector("main");

/** Spells out the characters that are invisible or would reorder the line. */
function printable(text) {
  return text.replace(CONTROLS, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

function present(children) {
  return children
    .flat(Infinity)
    .filter((child) => child !== null && child !== undefined && child !== false)
    .map((child) => (child instanceof Node ? child : printable(String(child))));
}

/** Gives an element its handlers, by type of event, in place of those that it had. */
function listen(element, handlers) {
  element.handlers = handlers;
  for (const type of Object.keys(handlers)) element.addEventListener(type, dispatch);
}

function dispatch(event) {
  event.currentTarget.handlers[event.type]?.(event);
}

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function")
      listen(element, { ...element.handlers, [name.slice(2)]: value });
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value !== null && value !== undefined) {
      element.setAttribute(name, printable(String(value)));
    }
  }
  for (const child of present(children)) element.append(child);
  return element;
}

function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

// Names reach the pages through `make` and textContent alone, so they stay text.

export const part = (id) => document.getElementById(id);

// A new element. Each child is an element or plain text.
export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

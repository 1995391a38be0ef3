// Runs inside the isolated frame that shows one HTML or SVG result. The frame has no origin, and its content policy
// lets only this script run and nothing be fetched. This removes what such a policy does not cover: redirects,
// links, and hints to connect. A result's elements can shadow the properties of the document and of a form, so
// whatever is needed of those is taken beforehand.

const root = document.documentElement;
const body = document.body;
const createElement = document.createElement.bind(document);
const createElementNS = document.createElementNS.bind(document);

function parse(markup: string): DocumentFragment {
  const template = createElement("template");
  template.innerHTML = markup;
  const { content } = template;
  for (const element of content.querySelectorAll("script, meta, link, base, iframe, frame, object, embed, area"))
    element.remove();
  for (const link of content.querySelectorAll("a")) {
    const plain =
      link instanceof HTMLElement ? createElement("span") : createElementNS("http://www.w3.org/2000/svg", "g");
    plain.append(...link.childNodes);
    link.replaceWith(plain);
  }
  return content;
}

const report = () => parent.postMessage({ height: Math.ceil(root.getBoundingClientRect().height) }, "*");

addEventListener("message", (event) => {
  if (event.source !== parent) return;
  body.replaceChildren(parse(String(event.data)));
  new ResizeObserver(report).observe(root);
  // A browser holds back the observer of a frame that is out of sight.
  report();
});

export {};

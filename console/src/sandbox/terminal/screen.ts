// xterm.js, made to work under a content policy that forbids inline styles. The policy does let scripts set styles
// through the CSS object model, so xterm's style elements and attributes are turned into those.
import { FitAddon } from "@xterm/addon-fit";
import { Terminal } from "@xterm/xterm";

const OSC_HYPERLINK = 8;
const OSC_CLIPBOARD = 52;

// xterm gives a span its 24-bit color in a style attribute, and has no option to do otherwise.
HTMLSpanElement.prototype.setAttribute = function (name, value) {
  if (name === "style") this.style.cssText = value;
  else Element.prototype.setAttribute.call(this, name, value);
};

/** Takes the style elements out before they reach the document, and follows their text. Returns how to stop. */
function adoptStyles(root: HTMLElement): () => void {
  const elements = [...root.querySelectorAll("style")];
  const sheet = new CSSStyleSheet();
  const copy = () => sheet.replaceSync(elements.map((element) => element.textContent).join("\n"));
  const observer = new MutationObserver(copy);
  for (const element of elements) {
    element.remove();
    observer.observe(element, { childList: true });
  }
  copy();
  document.adoptedStyleSheets = [...document.adoptedStyleSheets, sheet];
  return () => {
    observer.disconnect();
    document.adoptedStyleSheets = document.adoptedStyleSheets.filter((other) => other !== sheet);
  };
}

/** Fills the host with a terminal, until the signal is aborted. */
export function openScreen(host: HTMLElement, signal: AbortSignal): Terminal {
  const { fontFamily, backgroundColor, color } = getComputedStyle(host);
  const terminal = new Terminal({
    fontFamily,
    fontSize: 13,
    lineHeight: 1.2,
    scrollback: 5000,
    minimumContrastRatio: 4.5,
    logLevel: "off",
    theme: { background: backgroundColor, foreground: color },
  });
  const fit = new FitAddon();
  terminal.loadAddon(fit);
  for (const code of [OSC_HYPERLINK, OSC_CLIPBOARD]) terminal.parser.registerOscHandler(code, () => true);
  // The browser then moves the focus, which Tab alone never does here.
  terminal.attachCustomKeyEventHandler((event) => !(event.key === "Tab" && event.shiftKey));

  const root = document.createElement("div");
  terminal.open(root);
  const dropStyles = adoptStyles(root);
  host.append(root);
  const resize = () => host.clientWidth > 0 && fit.fit();
  resize();
  const observer = new ResizeObserver(resize);
  observer.observe(host);
  signal.addEventListener("abort", () => {
    observer.disconnect();
    terminal.dispose();
    dropStyles();
    root.remove();
  });
  return terminal;
}

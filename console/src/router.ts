// The screen is named by the URL's fragment, so links are plain links and the server has one page to serve.
import { Store, useStore } from "./store";

export interface Route {
  segments: string[];
  query: URLSearchParams;
}

type Query = Record<string, string | undefined>;

function decode(segment: string): string {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}

function readRoute(): Route {
  const [path = "", ...query] = location.hash.slice(1).split("?");
  // Dots would lead elsewhere once a segment became part of a request's path.
  const segments = path
    .split("/")
    .map(decode)
    .filter((segment) => !/^\.*$/.test(segment));
  return { segments, query: new URLSearchParams(query.join("?")) };
}

const route = new Store(readRoute());
addEventListener("hashchange", () => route.set(readRoute()));

export function useRoute(): Route {
  return useStore(route);
}

export function href(segments: string[], query: Query = {}): string {
  const given = Object.entries(query).filter((entry): entry is [string, string] => Boolean(entry[1]));
  return `#/${segments.map(encodeURIComponent).join("/")}${given.length ? `?${new URLSearchParams(given)}` : ""}`;
}

export function sandboxHref(id: string, owner?: string, tab?: string): string {
  return href(tab ? ["sandboxes", id, tab] : ["sandboxes", id], { owner });
}

export function navigate(target: string, { replace = false } = {}): void {
  history[replace ? "replaceState" : "pushState"](null, "", target);
  route.set(readRoute());
}

/** Notes a screen's filters in its address, for a reload or the Back button, without showing the screen afresh. */
export function remember(target: string): void {
  try {
    history.replaceState(null, "", target);
  } catch {
    // Safari limits how often a page may do this.
  }
}

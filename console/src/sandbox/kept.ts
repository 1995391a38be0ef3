import { useState } from "preact/hooks";
import type { Link } from "./protocol/link";

/** Makes a hook like useState, whose value outlasts a change of tab, but not the sandbox's page. */
export function keptState<T>(initial: T) {
  const values = new WeakMap<Link, T>();
  return (link: Link) => {
    const [value, setValue] = useState(values.get(link) ?? initial);
    values.set(link, value);
    return [value, setValue] as const;
  };
}

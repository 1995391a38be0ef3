// Narrowing a list: by words, by owner and by state.
import { useLayoutEffect, useState } from "preact/hooks";
import { getJson } from "../api/client";
import { currentKey } from "../api/session";
import type { KeyInfo } from "../api/types";
import { useResource } from "../hooks";
import { href, remember, useRoute } from "../router";
import { Empty } from "../ui";

type Filters = { q: string; owner: string; state: string };

/** They are kept in the address. An empty one does not filter. */
export function useFilters(): [Filters, (change: Partial<Filters>) => void] {
  const { segments, query } = useRoute();
  const read = (): Filters => ({
    q: query.get("q") ?? "",
    owner: (currentKey().admin && query.get("owner")) || "",
    state: query.get("state") ?? "",
  });
  const [filters, setFilters] = useState(read);
  useLayoutEffect(() => setFilters(read()), [query]);
  const change = (changed: Partial<Filters>) => {
    setFilters({ ...filters, ...changed });
    remember(href(segments, { ...filters, ...changed }));
  };
  return [filters, change];
}

/** The items whose text has every word of the search, in any case. */
export function search<T>(items: T[], words: string, textOf: (item: T) => (string | undefined)[]): T[] {
  const wanted = words.toLowerCase().match(/\S+/g);
  if (!wanted) return items;
  return items.filter((item) => {
    const text = textOf(item).join(" ").toLowerCase();
    return wanted.every((word) => text.includes(word));
  });
}

/** The names of the keys whose things this one may see. */
export async function keyNames(signal: AbortSignal): Promise<string[]> {
  if (!currentKey().admin) return [currentKey().name];
  return (await getJson<KeyInfo[]>("/hutch/v1/admin/keys", { signal })).map(({ name }) => name).sort();
}

export function OwnerSelect(props: { value: string; onChange: (name: string) => void }) {
  const names = new Set([...(useResource(keyNames, []).data ?? []), props.value]);
  names.delete("");
  return (
    <select aria-label="Owner" value={props.value} onChange={(event) => props.onChange(event.currentTarget.value)}>
      <option value="">All keys</option>
      {[...names].map((name) => (
        <option key={name} value={name}>
          {name}
        </option>
      ))}
    </select>
  );
}

export function NoMatch() {
  return (
    <Empty icon="search" title="Nothing matches">
      Try fewer or shorter words.
    </Empty>
  );
}

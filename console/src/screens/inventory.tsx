// The screen that templates, snapshots, volumes and secrets share: a list of what keys own.
import type { ComponentChildren } from "preact";
import { ApiError, listAll, request } from "../api/client";
import { currentKey, otherOwner } from "../api/session";
import { useResource } from "../hooks";
import {
  Async,
  attempt,
  Button,
  Card,
  type Column,
  confirm,
  Empty,
  type IconName,
  PageHeader,
  SearchBox,
  Table,
} from "../ui";
import { keyNames, NoMatch, OwnerSelect, search, useFilters } from "./filters";

const POLL_MS = 5000;
const REQUESTS_AT_ONCE = 4;

/** What belongs to the server has no owner. */
export type Owned<T> = T & { owner?: string };

export interface Kind<T> {
  title: string;
  noun: string;
  icon: IconName;
  description: string;
  /** How to make the first one. */
  advice: ComponentChildren;
  listing: string;
  columns: Column<Owned<T>>[];
  idOf: (item: T) => string;
  nameOf: (item: T) => string;
  /** Whether it is the server's, and so in every key's listing. */
  isShared?: (item: T) => boolean;
  deletion: { pathOf: (item: T) => string; consequence: string };
  /** A further action on a thing that this key may use. */
  action?: (item: T) => ComponentChildren;
}

/** The API lists one key's things at a time. */
async function load<T>(kind: Kind<T>, owner: string, signal: AbortSignal): Promise<Owned<T>[]> {
  const names = owner ? [owner] : await keyNames(signal);
  const listOf = async (name: string): Promise<Owned<T>[]> => {
    try {
      const items = await listAll<T>(kind.listing, { owner: otherOwner(name), signal });
      return items.map((item) => ({ ...item, owner: kind.isShared?.(item) ? undefined : name }));
    } catch (thrown) {
      const wasRevoked = thrown instanceof ApiError && thrown.status === 404 && !owner && otherOwner(name);
      if (wasRevoked) return [];
      throw thrown;
    }
  };
  const found = new Map<string, Owned<T>>();
  for (let next = 0; next < names.length; next += REQUESTS_AT_ONCE)
    for (const item of (await Promise.all(names.slice(next, next + REQUESTS_AT_ONCE).map(listOf))).flat())
      found.set(rowKey(kind, item), item);
  return [...found.values()];
}

function rowKey<T>(kind: Kind<T>, item: Owned<T>): string {
  return `${item.owner ?? ""} ${kind.idOf(item)}`;
}

function Actions<T>({ kind, item, onDone }: { kind: Kind<T>; item: Owned<T>; onDone: () => void }) {
  if (otherOwner(item.owner)) return null;
  const name = kind.nameOf(item);
  const remove = async () => {
    const body = `“${name}” will be deleted for good. ${kind.deletion.consequence}`;
    if (await confirm({ title: `Delete this ${kind.noun}?`, body, action: "Delete" }))
      await attempt(() => request(kind.deletion.pathOf(item), { method: "DELETE" }), `Deleted ${name}.`).then(onDone);
  };
  return (
    <>
      {kind.action?.(item)}
      {item.owner && <Button variant="quiet" small icon="trash" label={`Delete ${name}`} onClick={remove} />}
    </>
  );
}

export function Inventory<T>({ kind }: { kind: Kind<T> }) {
  const { admin } = currentKey();
  const [{ q, owner }, change] = useFilters();
  // Reading every key costs a request and a line of the audit log for each, so that is done only on request.
  const items = useResource((signal) => load(kind, owner, signal), [owner], admin && !owner ? undefined : POLL_MS);

  const columns: (Column<Owned<T>> | false)[] = [
    ...kind.columns.slice(0, 1),
    admin && { title: "Owner", cell: (item) => item.owner ?? <span class="muted">the server</span> },
    ...kind.columns.slice(1),
    { title: "Actions", kind: "actions", cell: (item) => <Actions kind={kind} item={item} onDone={items.reload} /> },
  ];
  const show = (all: Owned<T>[]) => {
    const rows = search(all, q, (item) => [kind.idOf(item), kind.nameOf(item), admin ? item.owner : ""]);
    return (
      <Card flush>
        {all.length === 0 ? (
          <Empty icon={kind.icon} title={`No ${kind.noun}s yet`}>
            {kind.advice}
          </Empty>
        ) : rows.length === 0 ? (
          <NoMatch />
        ) : (
          <Table filter={q} label={kind.title} columns={columns} rows={rows} rowKey={(item) => rowKey(kind, item)} />
        )}
      </Card>
    );
  };
  const isOffered = !(items.error instanceof ApiError && items.error.status === 501);
  return (
    <>
      <PageHeader title={kind.title} description={kind.description} />
      {isOffered && (
        <div class="row">
          <SearchBox label={`Search ${kind.noun}s`} value={q} onInput={(text) => change({ q: text })} />
          {currentKey().admin && <OwnerSelect value={owner} onChange={(name) => change({ owner: name })} />}
          <Button icon="refresh" label="Refresh" onClick={items.reload} />
        </div>
      )}
      <Async resource={items}>{show}</Async>
    </>
  );
}

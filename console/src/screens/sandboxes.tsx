import { useState } from "preact/hooks";
import { listAll } from "../api/client";
import { currentKey, otherOwner } from "../api/session";
import type { EndedSandbox, ListedSandbox } from "../api/types";
import { asSentence, formatCount, formatDuration, formatNumber } from "../format";
import { useResource } from "../hooks";
import { sandboxHref } from "../router";
import { killSandbox, pauseSandbox } from "../sandbox/actions";
import {
  Async,
  Button,
  Card,
  type Column,
  Empty,
  Notice,
  PageHeader,
  SearchBox,
  Segments,
  StateBadge,
  Table,
  Time,
} from "../ui";
import { CreateSandbox } from "./create-sandbox";
import { OwnerSelect, search, useFilters } from "./filters";
import { Metadata, pairsOf } from "./metadata";

const LIVE_POLL_MS = 2000;
const ENDED_POLL_MS = 10_000;
const MAX_ENDED = 2000;
const STATES = [
  { id: "", label: "Live" },
  { id: "running", label: "Running" },
  { id: "paused", label: "Paused" },
  { id: "ended", label: "Ended" },
];

type Sandbox = ListedSandbox | EndedSandbox;

function templateOf(sandbox: Sandbox): string {
  return "alias" in sandbox ? sandbox.alias : sandbox.templateID;
}

function narrow<T extends Sandbox>(sandboxes: T[], words: string, owner: string): T[] {
  const owned = owner ? sandboxes.filter(({ key }) => key === owner) : sandboxes;
  return search(owned, words, (sandbox) => [
    sandbox.sandboxID,
    sandbox.templateID,
    templateOf(sandbox),
    sandbox.key,
    ...pairsOf(sandbox.metadata),
  ]);
}

function sharedColumns(): (Column<Sandbox> | false)[] {
  return [
    {
      title: "Sandbox",
      cell: ({ sandboxID, key }) => (
        <a class="mono" href={sandboxHref(sandboxID, otherOwner(key))}>
          {sandboxID}
        </a>
      ),
    },
    currentKey().admin && { title: "Owner", cell: ({ key }) => <span class="clipped">{key}</span> },
    { title: "Template", cell: (sandbox) => <span class="clipped">{templateOf(sandbox)}</span> },
    { title: "Metadata", kind: "fill", cell: ({ metadata }) => <Metadata metadata={metadata} /> },
  ];
}

function Actions({ sandbox, onDone }: { sandbox: ListedSandbox; onDone: () => void }) {
  const id = sandbox.sandboxID;
  const owner = otherOwner(sandbox.key);
  const pause = () => pauseSandbox(id, owner).then(onDone);
  const kill = () => killSandbox(id, owner).then(onDone);
  return (
    <>
      {sandbox.state === "running" && (
        <Button variant="quiet" small icon="pause" label={`Pause ${id}`} onClick={pause} />
      )}
      <Button variant="quiet" small icon="trash" label={`Kill ${id}`} onClick={kill} />
    </>
  );
}

function Expiry({ sandbox }: { sandbox: ListedSandbox }) {
  const time = sandbox.state === "paused" ? sandbox.expiresAt : sandbox.endAt;
  return time ? <Time value={time} /> : <span class="muted">never</span>;
}

interface ListProps {
  words: string;
  owner: string;
}

function LiveList({ words, owner, state, onShowEnded }: ListProps & { state: string; onShowEnded: () => void }) {
  const listing = currentKey().admin ? "/hutch/v1/admin/sandboxes" : "/v2/sandboxes";
  const live = useResource((signal) => listAll<ListedSandbox>(listing, { signal }), [], LIVE_POLL_MS);
  const columns: (Column<ListedSandbox> | false)[] = [
    ...sharedColumns(),
    { title: "State", cell: (sandbox) => <StateBadge state={sandbox.state} /> },
    { title: "Started", cell: ({ startedAt }) => <Time value={startedAt} /> },
    { title: "Expires", cell: (sandbox) => <Expiry sandbox={sandbox} /> },
    { title: "Actions", kind: "actions", cell: (sandbox) => <Actions sandbox={sandbox} onDone={live.reload} /> },
  ];
  const show = (all: ListedSandbox[]) => {
    const rows = narrow(all, words, owner).filter((sandbox) => !state || sandbox.state === state);
    const isFiltered = Boolean(words || owner || state);
    return (
      <>
        <Count count={rows.length} />
        <Card flush>
          {rows.length > 0 ? (
            <Table
              filter={`${words} ${owner} ${state}`}
              label="Sandboxes"
              columns={columns}
              rows={rows}
              rowKey={(row) => row.sandboxID}
            />
          ) : (
            <Empty
              icon={isFiltered ? "search" : "cube"}
              title={isFiltered ? "No live sandbox matches" : "No live sandboxes"}
              action={<Button onClick={onShowEnded}>Look among the ended ones</Button>}
            >
              A sandbox appears here as soon as a program calls <code>Sandbox.create()</code>.
            </Empty>
          )}
        </Card>
      </>
    );
  };
  return <Async resource={live}>{show}</Async>;
}

function EndedList({ words, owner }: ListProps) {
  const load = async (signal: AbortSignal) => {
    if (currentKey().admin && !owner)
      return listAll<EndedSandbox>("/hutch/v1/admin/ended-sandboxes", { signal }, MAX_ENDED);
    const owned = await listAll<EndedSandbox>("/hutch/v1/ended-sandboxes", { owner: otherOwner(owner), signal });
    return owned.map((sandbox) => ({ ...sandbox, key: owner }));
  };
  const ended = useResource<EndedSandbox[]>(load, [owner], ENDED_POLL_MS);
  const columns: (Column<EndedSandbox> | false)[] = [
    ...sharedColumns(),
    { title: "Ended", cell: ({ endedAt }) => <Time value={endedAt} /> },
    { title: "Reason", cell: ({ reason }) => <span class="reason">{asSentence(reason)}</span> },
    {
      title: "Lifetime",
      kind: "number",
      cell: (row) => formatDuration((Date.parse(row.endedAt) - Date.parse(row.startedAt)) / 1000),
    },
  ];
  const show = (all: EndedSandbox[]) => {
    const rows = narrow(all, words, owner);
    return (
      <>
        {all.length >= MAX_ENDED && (
          <Notice>Only the newest {formatNumber(MAX_ENDED)} are searched. Choose a key to see all of its own.</Notice>
        )}
        <Count count={rows.length} />
        <Card flush>
          {rows.length > 0 ? (
            <Table
              filter={`${words} ${owner}`}
              label="Ended sandboxes"
              columns={columns}
              rows={rows}
              rowKey={(row) => row.sandboxID}
            />
          ) : (
            <Empty
              icon={all.length ? "search" : "cube"}
              title={all.length ? "No ended sandbox matches" : "No ended sandboxes"}
            >
              A sandbox stays here for a while after it ends, with its log.
            </Empty>
          )}
        </Card>
      </>
    );
  };
  return <Async resource={ended}>{show}</Async>;
}

function Count({ count }: { count: number }) {
  return <p class="hint">{formatCount(count, "sandbox", "sandboxes")}</p>;
}

export function SandboxesScreen() {
  const [{ q, owner, state }, change] = useFilters();
  const [isCreating, setIsCreating] = useState(false);
  return (
    <>
      <PageHeader
        title="Sandboxes"
        description={currentKey().admin ? "Every key’s sandboxes, newest first." : "Your sandboxes, newest first."}
      >
        <Button variant="primary" icon="plus" onClick={() => setIsCreating(true)}>
          New sandbox
        </Button>
      </PageHeader>
      <div class="row">
        <SearchBox
          label={`Search by ID, template${currentKey().admin ? ", owner" : ""} or metadata`}
          value={q}
          onInput={(text) => change({ q: text })}
        />
        {currentKey().admin && <OwnerSelect value={owner} onChange={(name) => change({ owner: name })} />}
        <Segments label="State" items={STATES} selected={state} onSelect={(id) => change({ state: id })} />
      </div>
      {state === "ended" ? (
        <EndedList words={q} owner={owner} />
      ) : (
        <LiveList words={q} owner={owner} state={state} onShowEnded={() => change({ state: "ended" })} />
      )}
      {isCreating && <CreateSandbox onClose={() => setIsCreating(false)} />}
    </>
  );
}

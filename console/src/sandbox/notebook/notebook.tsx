// A sandbox's history, one context at a time. A context runs one cell at a time, so one stream is enough to be live.
import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { useResource } from "../../hooks";
import { Async, attempt, Button, Card, Empty, Notice } from "../../ui";
import { saveAs } from "../download";
import { keptState } from "../kept";
import {
  type Context,
  type Execution,
  fetchNotebook,
  getCell,
  isUnfinished,
  listCells,
  listContexts,
  runCell,
} from "../protocol/cells";
import type { Link } from "../protocol/link";
import { Queue } from "../waiting";
import { Cell } from "./cell";
import { RunBox } from "./run-box";

const CELLS_REFRESH_MS = 1000;
const CONTEXTS_REFRESH_MS = 3000;
const PAGE_CELLS = 20;
const SHOWN_CELLS_MAX = 200;
const PYTHON: Context = { id: "python", language: "python" };
const LANGUAGES: Record<string, string> = {
  python: "Python",
  bash: "Bash",
  javascript: "JavaScript",
  typescript: "TypeScript",
};
const useChosenContext = keptState<Context | undefined>(undefined);

function nameOf({ id, language }: Context): string {
  const name = Object.hasOwn(LANGUAGES, language) ? LANGUAGES[language] : language;
  return id === language ? `${name}` : `${name} (${id.slice(0, 8)})`;
}

/** The contexts that exist, can be started or have left cells, and the one to show first. */
function useContexts(link: Link) {
  const seen = useMemo(() => ({ inHistory: new Map<string, Context>(), first: undefined as Context | undefined }), []);
  const load = async (signal: AbortSignal) => {
    const limit = String(seen.first ? 1 : SHOWN_CELLS_MAX);
    const [present, cells] = await Promise.all([listContexts(link, signal), listCells(link, { limit }, signal)]);
    for (const { context_id: id, language } of cells) seen.inHistory.set(id, { id, language });
    seen.first ??= seen.inHistory.get(cells.at(-1)?.context_id ?? "");
    const defaults = Object.keys(LANGUAGES).map((language) => ({ id: language, language }));
    const byId = new Map([...defaults, ...seen.inHistory.values(), ...present].map((each) => [each.id, each]));
    return { all: [...byId.values()], first: seen.first ?? PYTHON };
  };
  return useResource(load, [link], link.owner ? undefined : CONTEXTS_REFRESH_MS);
}

interface CellsProps {
  link: Link;
  context: Context;
  keepsHistory: boolean;
  refreshes: number;
}

function Cells({ link, context, keepsHistory, refreshes }: CellsProps) {
  const [limit, setLimit] = useState(PAGE_CELLS);
  const queue = useMemo(() => new Queue(), []);
  // The cells that were run from here, with their last known records.
  const own = useRef(new Map<string, Execution | undefined>()).current;
  const [newestOwn, setNewestOwn] = useState<string>();

  const load = async (signal: AbortSignal) => {
    const listed = await listCells(link, { context_id: context.id, limit: String(limit + 1) }, signal);
    if (keepsHistory) return listed;
    // Without a history, a cell leaves the list as soon as its output has been read.
    for (const [id, record] of own) if (!record || isUnfinished(record)) own.set(id, await getCell(link, id, signal));
    const kept = [...own.values()].filter((record) => record !== undefined);
    return [...listed.filter(({ id }) => !own.has(id)), ...kept].sort((a, b) => a.index - b.index);
  };
  const resource = useResource(load, [link], link.owner ? undefined : CELLS_REFRESH_MS);
  useEffect(() => {
    if (limit > PAGE_CELLS || refreshes) resource.reload();
  }, [limit, refreshes]);

  const run = async (code: string) => {
    const id = await runCell(link, context, code);
    own.set(id, undefined);
    setNewestOwn(id);
    resource.reload();
  };
  const list = (records: Execution[]) => {
    if (!records.length)
      return (
        <Card>
          <Empty icon="play" title={`No ${nameOf(context)} cells yet`}>
            Cells appear here as clients run them, with their tables and figures.
          </Empty>
        </Card>
      );
    return (
      <div class="card cells">
        {records.length > limit && (
          <p class="cells-earlier hint">
            {limit < SHOWN_CELLS_MAX ? (
              <Button small onClick={() => setLimit(limit + PAGE_CELLS)}>
                Show earlier cells
              </Button>
            ) : (
              "Download the notebook to see the earlier cells."
            )}
          </p>
        )}
        {records.slice(-limit).map((record) => (
          <Cell
            key={record.id}
            {...{ link, record, queue }}
            isOwn={own.has(record.id)}
            isFollowed={record.id === newestOwn}
            onChange={resource.reload}
          />
        ))}
      </div>
    );
  };
  return (
    <>
      <Async resource={resource}>{list}</Async>
      {!link.owner && <RunBox link={link} contextName={nameOf(context)} run={run} />}
    </>
  );
}

export function Notebook({ link, keepsHistory }: { link: Link; keepsHistory: boolean }) {
  const contexts = useContexts(link);
  const [chosen, setChosen] = useChosenContext(link);
  const [refreshes, setRefreshes] = useState(0);
  if (!contexts.data) return <Async resource={contexts}>{() => null}</Async>;

  const context = chosen ?? contexts.data.first;
  const { all } = contexts.data;
  const choices = all.some(({ id }) => id === context.id) ? all : [...all, context];
  const download = () =>
    attempt(async () => saveAs(`${link.id}-${context.id}.ipynb`, await fetchNotebook(link, context.id)));
  const refresh = () => {
    contexts.reload();
    setRefreshes(refreshes + 1);
  };
  return (
    <>
      <div class="sandbox-toolbar">
        <label class="row">
          <span class="muted">Context</span>
          <select value={context.id} onChange={(event) => setChosen(choices[event.currentTarget.selectedIndex])}>
            {choices.map((each) => (
              <option key={each.id} value={each.id}>
                {nameOf(each)}
              </option>
            ))}
          </select>
        </label>
        <div class="actions">
          {link.owner && <Button icon="refresh" label="Refresh" onClick={refresh} />}
          <Button icon="download" label="Download as .ipynb" onClick={download}>
            .ipynb
          </Button>
        </div>
      </div>
      {!keepsHistory && (
        <Notice>This sandbox keeps no history. Other clients' cells are shown only until those have read them.</Notice>
      )}
      {/* Typing in the box settles the context, so that another client's first cell cannot change its language. */}
      <div class="stack" onInput={() => setChosen(context)}>
        <Cells key={context.id} {...{ link, context, keepsHistory, refreshes }} />
      </div>
    </>
  );
}

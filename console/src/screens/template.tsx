// One template, with its builds and the log of one of them.
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { getJson, listAll, path } from "../api/client";
import type { Build, BuildLogEntry, BuildStatus, Template } from "../api/types";
import { asSentence, formatBytes, formatClock, formatDuration, formatNumber, MIB } from "../format";
import { useResource } from "../hooks";
import { href } from "../router";
import { Async, Badge, Card, type Column, Facts, Notice, PageHeader, StateBadge, Table, Time } from "../ui";
import { templateName } from "./templates";

const POLL_MS = 3000;
const LOG_POLL_MS = 1000;
const LOG_PAGE_SIZE = 100;

interface TemplateProps {
  id: string;
  owner?: string;
  buildId?: string;
}

/** Asks only for the entries that it lacks, and no more once the build has ended. */
function useBuildLog(id: string, buildId: string, owner?: string) {
  const known = useRef<BuildLogEntry[]>([]);
  const [hasEnded, setHasEnded] = useState(false);
  const load = async (signal: AbortSignal): Promise<BuildStatus> => {
    let logEntries = known.current;
    let page: BuildStatus;
    do {
      const query = `?limit=${LOG_PAGE_SIZE}&logsOffset=${logEntries.length}`;
      page = await getJson(path`/templates/${id}/builds/${buildId}/status` + query, { owner, signal });
      logEntries = logEntries.concat(page.logEntries);
    } while (page.logEntries.length === LOG_PAGE_SIZE);
    known.current = logEntries;
    setHasEnded(page.status === "ready" || page.status === "error");
    return { ...page, logEntries };
  };
  return useResource(load, [], hasEnded ? undefined : LOG_POLL_MS);
}

/** It follows the end, unless the reader has scrolled away. */
function LogLines({ entries }: { entries: BuildLogEntry[] }) {
  const box = useRef<HTMLDivElement>(null);
  const follows = useRef(true);
  useLayoutEffect(() => {
    if (follows.current) box.current?.scrollTo(0, box.current.scrollHeight);
  }, [entries.length]);
  const onScroll = ({ currentTarget: lines }: { currentTarget: HTMLElement }) => {
    follows.current = lines.scrollHeight - lines.scrollTop - lines.clientHeight < 20;
  };
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard must be able to scroll it.
    <div ref={box} class="build-log mono" role="log" aria-label="Build log" tabIndex={0} onScroll={onScroll}>
      {entries.length === 0 && <span class="muted">Nothing has been logged.</span>}
      {entries.map(({ timestamp, level, message }, index) => (
        <div key={index} data-level={level}>
          <time class="muted">{formatClock(timestamp)}</time>
          <pre>{message}</pre>
        </div>
      ))}
    </div>
  );
}

function BuildLog({ id, owner, buildId }: TemplateProps & { buildId: string }) {
  return (
    <Async resource={useBuildLog(id, buildId, owner)}>
      {({ reason, logEntries }) => (
        <>
          {reason && <Notice tone="danger">{asSentence(reason.message)}</Notice>}
          <Card title="Build log" actions={<span class="mono muted">{buildId}</span>} flush>
            <LogLines entries={logEntries} />
          </Card>
        </>
      )}
    </Async>
  );
}

function Builds({ id, owner, buildId, builds }: TemplateProps & { builds: Build[] }) {
  const shown = buildId ?? builds[0]?.buildID;
  const columns: Column<Build>[] = [
    {
      title: "Build",
      cell: ({ buildID }) => (
        <a class="mono" href={href(["templates", id, buildID], { owner })} aria-current={buildID === shown}>
          {buildID}
        </a>
      ),
    },
    { title: "Status", cell: ({ status }) => <StateBadge state={status} /> },
    { title: "Tags", cell: ({ tags }) => tags.join(", ") || null },
    { title: "Started", cell: ({ createdAt }) => <Time value={createdAt} /> },
    {
      title: "Duration",
      kind: "number",
      cell: ({ createdAt, finishedAt }) =>
        finishedAt && formatDuration((Date.parse(finishedAt) - Date.parse(createdAt)) / 1000),
    },
  ];
  return (
    <>
      <Card title="Builds" flush>
        <Table label="Builds" columns={columns} rows={builds} rowKey={({ buildID }) => buildID} pageSize={5} />
      </Card>
      {shown && <BuildLog key={shown} id={id} owner={owner} buildId={shown} />}
    </>
  );
}

function Summary({ template }: { template: Template }) {
  const { templateID, names, cpuCount, memoryMB, diskSizeMB, spawnCount } = template;
  return (
    <Card>
      <Facts
        items={[
          ["ID", <span class="mono">{templateID}</span>],
          ["Other names", names.slice(1).join(", ") || undefined],
          [
            "Each sandbox",
            `${cpuCount} CPU, ${formatBytes(memoryMB * MIB)} of memory, ${formatBytes(diskSizeMB * MIB)} of disk`,
          ],
          ["Sandboxes started", formatNumber(spawnCount)],
        ]}
      />
    </Card>
  );
}

export function TemplateScreen(props: TemplateProps) {
  const { id, owner } = props;
  const load = (signal: AbortSignal) =>
    Promise.all([
      getJson<Template>(path`/v2/templates/${id}`, { owner, signal }),
      listAll<Build>(path`/templates/${id}/builds`, { owner, signal }),
    ]);
  const resource = useResource(load, [], POLL_MS);
  const known = resource.data?.[0];
  const beside = (
    <>
      {known && <StateBadge state={known.buildStatus} />}
      {owner && <Badge>Owned by {owner}</Badge>}
    </>
  );
  return (
    <>
      <PageHeader
        title={known ? templateName(known) : id}
        beside={beside}
        back={{ label: "Templates", href: href(["templates"]) }}
      />
      <Async resource={resource}>
        {([template, builds]) => (
          <>
            {template.error && <Notice tone="danger">{asSentence(template.error)}</Notice>}
            <Summary template={template} />
            {template.isDefault ? (
              <Notice>
                This template belongs to the server. The operator defines it in the configuration, so it has no builds
                here.
              </Notice>
            ) : (
              <Builds {...props} builds={builds} />
            )}
          </>
        )}
      </Async>
    </>
  );
}

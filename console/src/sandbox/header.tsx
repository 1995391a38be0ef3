import type { ComponentChildren } from "preact";
import { currentKey } from "../api/session";
import type { EndedSandbox } from "../api/types";
import { formatBytes, formatCount, formatDuration, MIB } from "../format";
import { href } from "../router";
import { CopyButton, Notice, PageHeader, StateBadge, Time } from "../ui";
import { Actions } from "./actions";
import type { SandboxDetail } from "./protocol/control";

export const BACK = { label: "Sandboxes", href: href(["sandboxes"]) };

const METADATA_SHOWN = 6;

function Summary({ facts, metadata }: { facts: [string, ComponentChildren][]; metadata: Record<string, string> }) {
  const labels = Object.entries(metadata).map(([name, value]) => (
    <li key={name} title={`${name}=${value}`}>
      <bdi class="muted">{name}</bdi>=<bdi>{value}</bdi>
    </li>
  ));
  return (
    <dl class="sandbox-summary">
      {facts.map(([name, value]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </div>
      ))}
      {labels.length > 0 && (
        <div>
          <dt>Metadata</dt>
          <dd>
            <ul class="tags">{labels.slice(0, METADATA_SHOWN)}</ul>
            {labels.length > METADATA_SHOWN && (
              <details>
                <summary>{labels.length - METADATA_SHOWN} more</summary>
                <ul class="tags">{labels.slice(METADATA_SHOWN)}</ul>
              </details>
            )}
          </dd>
        </div>
      )}
    </dl>
  );
}

function Title({ id, state, children }: { id: string; state: string; children?: ComponentChildren }) {
  const beside = (
    <>
      <CopyButton text={id} label="Copy the sandbox's ID" />
      <StateBadge state={state} />
    </>
  );
  return (
    <PageHeader title={id} back={BACK} beside={beside}>
      {children}
    </PageHeader>
  );
}

export function LiveHeader({ sandbox, owner, reload }: { sandbox: SandboxDetail; owner?: string; reload: () => void }) {
  const isPaused = sandbox.state === "paused";
  const deadline = isPaused ? "Paused" : sandbox.lifecycle.onTimeout === "pause" ? "Pauses" : "Ends";
  const facts: [string, ComponentChildren][] = [
    ["Template", sandbox.alias],
    ["Owner", owner ?? currentKey().name],
    ["Size", `${formatCount(sandbox.cpuCount, "CPU")}, ${formatBytes(sandbox.memoryMB * MIB)}`],
    ["Started", <Time key="start" value={sandbox.startedAt} />],
    [deadline, <Time key="end" value={sandbox.endAt} />],
  ];
  if (isPaused && sandbox.expiresAt) facts.push(["Expires", <Time key="expiry" value={sandbox.expiresAt} />]);
  return (
    <>
      <Title id={sandbox.sandboxID} state={sandbox.state}>
        <Actions id={sandbox.sandboxID} owner={owner} isPaused={isPaused} onDone={reload} />
      </Title>
      <Summary facts={facts} metadata={sandbox.metadata} />
    </>
  );
}

export function EndedHeader({ sandbox, owner }: { sandbox: EndedSandbox; owner?: string }) {
  const seconds = (Date.parse(sandbox.endedAt) - Date.parse(sandbox.startedAt)) / 1000;
  const facts: [string, ComponentChildren][] = [
    ["Template", sandbox.templateID],
    ["Owner", owner ?? currentKey().name],
    ["Started", <Time key="start" value={sandbox.startedAt} />],
    ["Ended", <Time key="end" value={sandbox.endedAt} />],
    ["Lifetime", formatDuration(Math.max(seconds, 0))],
  ];
  return (
    <>
      <Title id={sandbox.sandboxID} state="ended" />
      <Summary facts={facts} metadata={sandbox.metadata} />
      <Notice tone="neutral">This sandbox ended because {sandbox.reason}. Only its log is kept, for a while.</Notice>
    </>
  );
}

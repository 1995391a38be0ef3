// The page of one sandbox: running, paused or ended.
import "./sandbox.css";

import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { useResource } from "../hooks";
import { href, navigate, sandboxHref } from "../router";
import { Async, Empty, Notice, PageHeader, Tabs } from "../ui";
import { ResumeButton } from "./actions";
import { Files } from "./files/files";
import { Graphs } from "./graphs/graphs";
import { BACK, EndedHeader, LiveHeader } from "./header";
import { Log } from "./log";
import { Network } from "./network";
import { Notebook } from "./notebook/notebook";
import { findSandbox, type SandboxDetail } from "./protocol/control";
import { Link } from "./protocol/link";
import { Terminal } from "./terminal/terminal";

const REFRESH_MS = 2000;
const TABS = [
  { id: "notebook", label: "Notebook" },
  { id: "terminal", label: "Terminal" },
  { id: "files", label: "Files" },
  { id: "graphs", label: "Graphs" },
  { id: "log", label: "Log" },
  { id: "network", label: "Network" },
];

interface LiveProps {
  sandbox: SandboxDetail;
  owner?: string;
  tab?: string;
  reload: () => void;
}

function LiveSandbox({ sandbox, owner, tab: wanted, reload }: LiveProps) {
  const id = sandbox.sandboxID;
  const link = useMemo(() => new Link(id, owner), [id, owner]);
  const tabs = TABS.filter((tab) => !owner || tab.id !== "terminal");
  const tab = tabs.find((item) => item.id === wanted)?.id ?? "notebook";
  const isRunning = sandbox.state === "running";
  // Once it is open, the terminal lasts for as long as the page.
  const hasTerminal = useRef(false);
  hasTerminal.current ||= isRunning && tab === "terminal";

  const panel = () => {
    if (tab === "log") return <Log id={id} owner={owner} isLive />;
    if (tab === "graphs") return <Graphs id={id} owner={owner} />;
    if (!isRunning)
      return (
        <Empty icon="pause" title="This sandbox is paused" action={!owner && <ResumeButton id={id} onDone={reload} />}>
          Looking at it does not resume it. Its log and graphs can be read now, and the rest once it runs again.
        </Empty>
      );
    if (tab === "files") return <Files link={link} />;
    if (tab === "network") return <Network id={id} owner={owner} />;
    return tab === "notebook" && <Notebook link={link} keepsHistory={sandbox.metadata["hutch.history"] !== "off"} />;
  };
  return (
    <>
      <LiveHeader sandbox={sandbox} owner={owner} reload={reload} />
      {owner && (
        <Notice>
          This sandbox belongs to the key <strong>{owner}</strong>. As an administrator you can read, pause or kill it,
          and each of those acts is logged.
        </Notice>
      )}
      <Tabs
        label="Parts of the sandbox"
        items={tabs}
        selected={tab}
        onSelect={(next) => navigate(sandboxHref(id, owner, next), { replace: true })}
      >
        {panel()}
        {hasTerminal.current && (
          <Terminal link={link} isRunning={isRunning} isShown={isRunning && tab === "terminal"} />
        )}
      </Tabs>
    </>
  );
}

export function SandboxPage({ id, owner, tab }: { id: string; owner?: string; tab?: string }) {
  const [isOver, setIsOver] = useState(false);
  const resource = useResource(
    async (signal) => {
      const found = await findSandbox(id, owner, signal);
      if (found.otherOwner) navigate(sandboxHref(id, found.otherOwner, tab), { replace: true });
      return found;
    },
    [id, owner],
    isOver ? undefined : REFRESH_MS,
  );
  const { live, ended } = resource.data ?? {};
  useEffect(() => setIsOver(Boolean(ended)), [ended]);
  return (
    <div class="sandbox-page stack">
      {!live && !ended && <PageHeader title={id} back={BACK} />}
      <Async resource={resource}>
        {() =>
          live ? (
            <LiveSandbox sandbox={live} owner={owner} tab={tab} reload={resource.reload} />
          ) : ended ? (
            <>
              <EndedHeader sandbox={ended} owner={owner} />
              <Log id={id} owner={owner} isLive={false} />
            </>
          ) : (
            <Empty icon="cube" title="No such sandbox" action={<a href={href(["sandboxes"])}>See all sandboxes</a>}>
              It may have ended some time ago, or belong to another key.
            </Empty>
          )
        }
      </Async>
    </div>
  );
}

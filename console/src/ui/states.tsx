// What a screen shows in place of its content.
import { type ComponentChildren, createContext } from "preact";
import { useContext } from "preact/hooks";
import { ApiError } from "../api/client";
import { asSentence } from "../format";
import type { Resource } from "../hooks";
import type { Tone } from "./badge";
import { Button } from "./button";
import { Icon, type IconName } from "./icon";

interface EmptyProps {
  icon?: IconName;
  title: string;
  action?: ComponentChildren;
  children?: ComponentChildren;
}

export function Empty({ icon = "info", title, action, children }: EmptyProps) {
  return (
    <div class="empty">
      <Icon name={icon} />
      <p class="empty-title">{title}</p>
      {children && <p class="muted">{children}</p>}
      {action}
    </div>
  );
}

export function Loading() {
  return (
    <div class="loading" role="status">
      Loading…
    </div>
  );
}

export function Notice({ tone = "info", children }: { tone?: Tone; children: ComponentChildren }) {
  return (
    <div class={`notice tone-${tone}`} role={tone === "danger" ? "alert" : "status"}>
      <Icon name={tone === "danger" || tone === "warning" ? "alert" : "info"} />
      <div>{children}</div>
    </div>
  );
}

const ERROR_TITLES: Record<number, string> = {
  0: "The server cannot be reached",
  403: "Your key may not see this",
  404: "Not found",
  501: "Not available on this server",
};

export function ErrorState({ error, retry }: { error: Error; retry?: () => void }) {
  const status = error instanceof ApiError ? error.status : 500;
  const isLasting = [403, 404, 501].includes(status);
  return (
    <div role="alert">
      <Empty
        icon={isLasting ? "info" : "alert"}
        title={ERROR_TITLES[status] ?? "Something went wrong"}
        action={retry && !isLasting && <Button onClick={retry}>Try again</Button>}
      >
        {status === 0 ? "Check that hutchd is running, and that your connection is up." : asSentence(error.message)}
      </Empty>
    </div>
  );
}

/** Whether a resource around this one already has a warning. */
const IsWarned = createContext(false);

/** Shows a resource once it has loaded. If it then fails, the last value stays, under a warning. */
export function Async<T>({ resource, children }: { resource: Resource<T>; children: (data: T) => ComponentChildren }) {
  const { data, error, reload } = resource;
  const isWarned = useContext(IsWarned);
  if (data === undefined) return error ? <ErrorState error={error} retry={reload} /> : <Loading />;
  return (
    <>
      {error && !isWarned && (
        <Notice tone="warning">{asSentence(error.message)} What you see may be out of date.</Notice>
      )}
      <IsWarned.Provider value={isWarned || Boolean(error)}>{children(data)}</IsWarned.Provider>
    </>
  );
}

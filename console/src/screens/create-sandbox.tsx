import { useState } from "preact/hooks";
import { getJson, listAll } from "../api/client";
import type { Snapshot, Template } from "../api/types";
import { useResource } from "../hooks";
import { navigate, sandboxHref } from "../router";
import { Button, Dialog, Field } from "../ui";

const DEFAULT_MINUTES = 15;

function readMetadata(text: string): Record<string, string> {
  const lines = text.split("\n").filter((line) => line.trim());
  return Object.fromEntries(
    lines.map((line) => {
      const [, name, value] = line.match(/^([^=]+)=(.*)$/s) ?? [];
      if (!name?.trim() || value === undefined) throw new Error(`Write metadata as name=value, not “${line}”`);
      return [name.trim(), value.trim()];
    }),
  );
}

async function create(form: FormData): Promise<void> {
  const json = {
    templateID: form.get("template"),
    timeout: 60 * Number(form.get("minutes")),
    metadata: readMetadata(String(form.get("metadata"))),
    ...(form.has("offline") && { allow_internet_access: false }),
  };
  navigate(sandboxHref((await getJson<{ sandboxID: string }>("/sandboxes", { json })).sandboxID));
}

async function loadSources(signal: AbortSignal): Promise<string[]> {
  const [templates, snapshots] = await Promise.all([
    listAll<Template>("/v2/templates", { signal }),
    listAll<Snapshot>("/snapshots", { signal }),
  ]);
  return [
    ...templates.filter(({ buildStatus }) => buildStatus === "ready").flatMap(({ names }) => names.slice(0, 1)),
    ...snapshots.map(({ snapshotID }) => snapshotID),
  ];
}

export function CreateSandbox({ template, onClose }: { template?: string; onClose: () => void }) {
  // The default template is listed first, and always answers to "base" too.
  const sources = useResource(loadSources, []).data ?? ["base"];
  return (
    <Dialog title="New sandbox" action="Create" onSubmit={create} onClose={onClose}>
      <Field label="Template or snapshot">
        <select name="template">
          {[...new Set(template ? [template, ...sources] : sources)].map((name) => (
            <option key={name} value={name}>
              {name}
            </option>
          ))}
        </select>
      </Field>
      <Field label="Timeout in minutes" hint="The sandbox ends when this time has passed.">
        <input name="minutes" type="number" min={1} required defaultValue={DEFAULT_MINUTES} />
      </Field>
      <Field label="Metadata" hint="Optional. Write one name=value on each line.">
        <textarea name="metadata" class="mono" rows={2} spellcheck={false} />
      </Field>
      <label class="row">
        <input name="offline" type="checkbox" />
        Block internet access
      </label>
    </Dialog>
  );
}

/** A row's button that starts a sandbox from a template or a snapshot. */
export function StartFrom({ template }: { template: string }) {
  const [isOpen, setIsOpen] = useState(false);
  return (
    <>
      <Button
        variant="quiet"
        small
        icon="play"
        label={`New sandbox from ${template}`}
        onClick={() => setIsOpen(true)}
      />
      {isOpen && <CreateSandbox template={template} onClose={() => setIsOpen(false)} />}
    </>
  );
}

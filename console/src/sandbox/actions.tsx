// Pausing, resuming, copying and killing a sandbox.
import { useState } from "preact/hooks";
import { getJson, path, request } from "../api/client";
import { navigate, sandboxHref } from "../router";
import { attempt, Button, confirm, Dialog, Field, toast } from "../ui";
import { controlPath } from "./protocol/control";

interface Props {
  id: string;
  onDone: () => void;
}

type Fork = { sandbox?: { sandboxID: string }; notCarried?: string[]; error?: { message: string } };

function describeCopy(success: string, notCarried: string[] = []): string {
  return notCarried.length ? `${success} It lacks some things, which the original's log names.` : success;
}

/** Left empty, it leaves the choice to the server, whose limit the console does not know. */
function TimeoutField() {
  return (
    <Field label="Timeout in minutes" hint="The default is 5, or the server's limit if lower.">
      <input name="minutes" type="number" min={1} step={1} placeholder="5" />
    </Field>
  );
}

const timeoutOf = (form: FormData) => ({ timeout: 60 * Number(form.get("minutes")) || undefined });

export function ResumeButton({ id, onDone }: Props) {
  const [isOpen, setIsOpen] = useState(false);
  const resume = async (form: FormData) => {
    await request(path`/sandboxes/${id}/resume`, { json: timeoutOf(form) });
    toast("The sandbox was resumed.");
    onDone();
  };
  return (
    <>
      <Button variant="primary" icon="play" onClick={() => setIsOpen(true)}>
        Resume
      </Button>
      {isOpen && (
        <Dialog title="Resume this sandbox" action="Resume" onSubmit={resume} onClose={() => setIsOpen(false)}>
          <TimeoutField />
        </Dialog>
      )}
    </>
  );
}

function SnapshotDialog({ id, onClose }: { id: string; onClose: () => void }) {
  const [takenName, setTakenName] = useState<string>();
  const save = async (form: FormData) => {
    const name = String(form.get("name")).trim() || undefined;
    if (name && name !== takenName) {
      const namesakes = await getJson<unknown[]>(`/snapshots?name=${encodeURIComponent(name)}`);
      if (namesakes.length) {
        setTakenName(name);
        throw new Error(`A snapshot named ${name} exists. Replace it, or choose another name.`);
      }
    }
    const snapshot = await getJson<{ snapshotID: string; notCarried: string[] }>(path`/sandboxes/${id}/snapshots`, {
      json: { name },
    });
    toast(describeCopy(`The snapshot ${snapshot.snapshotID} was saved.`, snapshot.notCarried));
  };
  const action = takenName ? "Replace" : "Save";
  return (
    <Dialog title="Save a snapshot" action={action} danger={Boolean(takenName)} onSubmit={save} onClose={onClose}>
      <p class="muted">A snapshot keeps the files, packages and variables. New sandboxes can start from it.</p>
      <Field label="Name" hint="Optional. Use it as the template of a new sandbox.">
        <input name="name" autocomplete="off" spellcheck={false} onInput={() => setTakenName(undefined)} />
      </Field>
    </Dialog>
  );
}

function ForkDialog({ id, onClose }: { id: string; onClose: () => void }) {
  const fork = async (form: FormData) => {
    const [copy] = await getJson<Fork[]>(path`/sandboxes/${id}/fork`, { json: timeoutOf(form) });
    if (!copy?.sandbox) throw new Error(copy?.error?.message ?? "The server made no copy.");
    toast(describeCopy("You are now looking at the fork.", copy.notCarried));
    navigate(sandboxHref(copy.sandbox.sandboxID));
  };
  return (
    <Dialog title="Fork this sandbox" action="Fork" onSubmit={fork} onClose={onClose}>
      <p class="muted">A fork is a new sandbox with a copy of the files, packages and variables of this one.</p>
      <TimeoutField />
    </Dialog>
  );
}

export async function pauseSandbox(id: string, owner?: string): Promise<void> {
  const body = `The cells and commands of ${id} stop where they are, and only the key ${owner} can resume it.`;
  if (owner && !(await confirm({ title: "Pause another key's sandbox?", body, action: "Pause" }))) return;
  await attempt(() => request(`${controlPath(id, owner)}/pause`, { json: {} }), "The sandbox was paused.");
}

export async function killSandbox(id: string, owner?: string): Promise<void> {
  const whose = owner ? ` It belongs to the key ${owner}.` : "";
  const body = `The files, variables and history of ${id} will be deleted for good.${whose}`;
  if (!(await confirm({ title: "Kill this sandbox?", body, action: "Kill" }))) return;
  await attempt(() => request(controlPath(id, owner), { method: "DELETE" }), "The sandbox was killed.");
}

export function Actions({ id, owner, isPaused, onDone }: Props & { owner?: string; isPaused: boolean }) {
  const [open, setOpen] = useState<"snapshot" | "fork">();
  const close = () => setOpen(undefined);
  return (
    <>
      {isPaused && !owner && <ResumeButton id={id} onDone={onDone} />}
      {!isPaused && (
        <Button icon="pause" onClick={() => pauseSandbox(id, owner).then(onDone)}>
          Pause
        </Button>
      )}
      {!isPaused && !owner && (
        <>
          <Button icon="camera" onClick={() => setOpen("snapshot")}>
            Snapshot
          </Button>
          <Button icon="fork" onClick={() => setOpen("fork")}>
            Fork
          </Button>
        </>
      )}
      <Button icon="trash" onClick={() => killSandbox(id, owner).then(onDone)}>
        Kill
      </Button>
      {open === "snapshot" && <SnapshotDialog id={id} onClose={close} />}
      {open === "fork" && <ForkDialog id={id} onClose={close} />}
    </>
  );
}

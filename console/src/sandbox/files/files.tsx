// A sandbox's folders. A file's content is only ever saved, and never shown.
import { useRef, useState } from "preact/hooks";
import { ApiError } from "../../api/client";
import { asSentence, formatBytes, formatCount } from "../../format";
import { useResource } from "../../hooks";
import { Async, attempt, Button, Card, type Column, confirm, Empty, Icon, Table, Time, toast } from "../../ui";
import { saveAs } from "../download";
import { keptState } from "../kept";
import { type Entry, fetchPath, isFolder, listFolder, removePath, uploadFile } from "../protocol/files";
import type { Link } from "../protocol/link";

const useFolder = keptState("/home/user");
const NAMES_SHOWN = 5;
const names = new Intl.Collator("en", { numeric: true });

const join = (folder: string, name: string) => `${folder === "/" ? "" : folder}/${name}`;

/** Shows the characters with which a name could pass for another, such as those that reverse text. */
const printable = (name: string) =>
  name.replace(/[\p{Cc}\p{Bidi_Control}]/gu, (character) => `\\u{${character.charCodeAt(0).toString(16)}}`);

function byKindAndName(a: Entry, b: Entry): number {
  return Number(isFolder(b)) - Number(isFolder(a)) || names.compare(a.name, b.name);
}

function Breadcrumbs({ folder, open }: { folder: string; open: (path: string) => void }) {
  const parts = folder === "/" ? [""] : folder.split("/");
  return (
    <nav class="breadcrumbs" aria-label="Folder">
      {parts.map((part, index) => {
        const path = parts.slice(0, index + 1).join("/") || "/";
        return (
          <span key={path}>
            {index > 0 && <Icon name="next" />}
            <button type="button" aria-current={path === folder ? "location" : undefined} onClick={() => open(path)}>
              {printable(part) || "Root"}
            </button>
          </span>
        );
      })}
    </nav>
  );
}

async function upload(link: Link, folder: string, files: File[]): Promise<void> {
  // The listing on the screen may be old.
  const present = new Set((await listFolder(link, folder)).map((entry) => entry.name));
  const taken = files.map((file) => file.name).filter((name) => present.has(name));
  if (taken.length) {
    const listed = taken.slice(0, NAMES_SHOWN).join(", ") + (taken.length > NAMES_SHOWN ? " and others" : "");
    const body = `This folder already has ${listed}. What is there now will be lost.`;
    if (!(await confirm({ title: `Replace ${formatCount(taken.length, "file")}?`, body, action: "Replace" }))) return;
  }
  for (const file of files)
    await uploadFile(link, join(folder, file.name), file).catch((error: Error) => {
      throw new Error(`The upload stopped at ${file.name}: ${error.message}`);
    });
  toast(`Uploaded ${formatCount(files.length, "file")}.`);
}

export function Files({ link }: { link: Link }) {
  const [folder, setFolder] = useFolder(link);
  const [isUploading, setIsUploading] = useState(false);
  const [isDropTarget, setIsDropTarget] = useState(false);
  const picker = useRef<HTMLInputElement>(null);
  const panel = useRef<HTMLElement>(null);
  const canWrite = !link.owner;
  const resource = useResource(
    async (signal) => (await listFolder(link, folder, signal)).sort(byKindAndName),
    [folder],
  );

  const open = (path: string) => {
    setFolder(path);
    // The button that had the focus is about to go.
    panel.current?.focus({ preventScroll: true });
  };
  const send = async (files: File[]) => {
    if (!files.length) return;
    if (isUploading) return toast("Wait for the upload that is under way.", "danger");
    setIsUploading(true);
    await attempt(() => upload(link, folder, files));
    setIsUploading(false);
    resource.reload();
  };
  const download = (path: string, asArchive: boolean) => {
    const name = (path.split("/").at(-1) || "root") + (asArchive ? ".tar.gz" : "");
    return attempt(async () => saveAs(name, await fetchPath(link, path, asArchive)));
  };
  const remove = async (entry: Entry) => {
    const path = join(folder, entry.name);
    const kind = entry.symlinkTarget ? "link" : isFolder(entry) ? "folder" : "file";
    const body = `${printable(path)}${kind === "folder" ? " and all that it holds" : ""} will be deleted for good.`;
    if (!(await confirm({ title: `Delete this ${kind}?`, body, action: "Delete" }))) return;
    await attempt(() => removePath(link, path), `The ${kind} was deleted.`);
    resource.reload();
    panel.current?.focus({ preventScroll: true });
  };
  const onDragOver = (event: DragEvent) => {
    event.preventDefault();
    setIsDropTarget(canWrite);
  };
  const onDrop = (event: DragEvent) => {
    event.preventDefault();
    setIsDropTarget(false);
    if (!canWrite || !event.dataTransfer) return;
    if ([...event.dataTransfer.items].some((item) => item.webkitGetAsEntry()?.isDirectory))
      toast("The console uploads files, but not folders. Use the hutch command for those.", "danger");
    else void send([...event.dataTransfer.files]);
  };

  const nameCell = (entry: Entry) => (
    <span class="file-name">
      <Icon name={isFolder(entry) ? "folder" : "file"} />
      <span>
        {isFolder(entry) ? (
          <button type="button" onClick={() => open(join(folder, entry.name))}>
            {printable(entry.name)}
          </button>
        ) : (
          printable(entry.name)
        )}
        {entry.symlinkTarget && <span class="muted"> → {printable(entry.symlinkTarget)}</span>}
      </span>
    </span>
  );
  const actionsCell = (entry: Entry) => {
    const name = printable(entry.name);
    const save = () => download(join(folder, entry.name), isFolder(entry));
    return (
      <>
        <Button variant="quiet" small icon="download" label={`Download ${name}`} onClick={save} />
        {canWrite && (
          <Button variant="quiet" small icon="trash" label={`Delete ${name}`} onClick={() => remove(entry)} />
        )}
      </>
    );
  };
  const columns: Column<Entry>[] = [
    { title: "Name", cell: nameCell },
    { title: "Size", kind: "number", cell: (entry) => !isFolder(entry) && formatBytes(Number(entry.size)) },
    { title: "Modified", cell: (entry) => <Time value={entry.modifiedTime} /> },
    {
      title: "Access",
      cell: (entry) => <span class="mono muted nowrap">{`${entry.permissions} ${entry.owner}`}</span>,
    },
    { title: "Actions", kind: "actions", cell: actionsCell },
  ];
  const list = (entries: Entry[]) =>
    entries.length ? (
      <Table key={folder} label="Files" columns={columns} rows={entries} rowKey={(entry) => entry.name} />
    ) : (
      <Empty icon="folder" title="This folder is empty">
        {canWrite && "Drop files here to upload them."}
      </Empty>
    );

  return (
    <section
      ref={panel}
      class={isDropTarget ? "files stack drop-target" : "files stack"}
      aria-label={`Files in ${printable(folder)}`}
      tabIndex={-1}
      onDragOver={onDragOver}
      onDragLeave={() => setIsDropTarget(false)}
      onDrop={onDrop}
    >
      <div class="sandbox-toolbar">
        <Breadcrumbs folder={folder} open={open} />
        <div class="actions">
          <Button icon="refresh" label="Refresh" onClick={resource.reload} />
          <Button icon="download" onClick={() => download(folder, true)}>
            Download folder
          </Button>
          {canWrite && (
            <Button variant="primary" icon="upload" busy={isUploading} onClick={() => picker.current?.click()}>
              {isUploading ? "Uploading…" : "Upload"}
            </Button>
          )}
        </div>
      </div>
      <input
        ref={picker}
        type="file"
        multiple
        hidden
        onChange={({ currentTarget }) => {
          void send([...(currentTarget.files ?? [])]);
          currentTarget.value = "";
        }}
      />
      <Card flush>
        {resource.error instanceof ApiError && resource.error.status === 403 ? (
          <div role="alert">
            <Empty icon="lock" title="This folder cannot be opened">
              {asSentence(resource.error.message)}
            </Empty>
          </div>
        ) : (
          <Async resource={resource}>{list}</Async>
        )}
      </Card>
    </section>
  );
}

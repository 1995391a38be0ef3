// The routes of a sandbox's files.

import type { Link } from "./link";

export interface Entry {
  name: string;
  path: string;
  type: "FILE_TYPE_FILE" | "FILE_TYPE_DIRECTORY" | "FILE_TYPE_SYMLINK";
  size: string;
  permissions: string;
  owner: string;
  modifiedTime: string;
  symlinkTarget?: string;
}

export const isFolder = (entry: Entry) => entry.type === "FILE_TYPE_DIRECTORY";

export async function listFolder(link: Link, path: string, signal?: AbortSignal): Promise<Entry[]> {
  const reply = await link.call<{ entries?: Entry[] }>("filesystem.Filesystem/ListDir", { path, depth: 1 }, signal);
  return reply.entries ?? [];
}

export async function removePath(link: Link, path: string): Promise<void> {
  await link.call("filesystem.Filesystem/Remove", { path });
}

export async function uploadFile(link: Link, path: string, body: Blob): Promise<void> {
  const headers = { "Content-Type": "application/octet-stream" };
  await (await link.envd(`/files?path=${encodeURIComponent(path)}`, { method: "POST", headers, body })).json();
}

/** A file's bytes, or a folder as a compressed tar file. */
export function fetchPath(link: Link, path: string, asArchive: boolean): Promise<Response> {
  const query = `path=${encodeURIComponent(path)}`;
  return link.envd(asArchive ? `/hutch/v1/files/archive?format=tar.gz&${query}` : `/files?${query}`);
}

import { path } from "../api/client";
import type { Volume } from "../api/types";
import { formatBytes, MIB } from "../format";
import { Inventory, type Kind } from "./inventory";

const VOLUMES: Kind<Volume> = {
  title: "Volumes",
  noun: "volume",
  icon: "disk",
  description: "Disks that outlive sandboxes, and that several can mount at once.",
  advice: (
    <>
      Make one with <code>Volume.create("data")</code>, and mount it when you create a sandbox.
    </>
  ),
  listing: "/volumes",
  idOf: ({ volumeID }) => volumeID,
  nameOf: ({ name }) => name,
  columns: [
    { title: "Volume", cell: ({ name }) => name },
    { title: "ID", cell: ({ volumeID }) => <span class="mono">{volumeID}</span> },
    { title: "Capacity", kind: "number", cell: ({ sizeMB }) => formatBytes(sizeMB * MIB) },
  ],
  deletion: { pathOf: ({ volumeID }) => path`/volumes/${volumeID}`, consequence: "All its files will be lost." },
};

export function VolumesScreen() {
  return <Inventory kind={VOLUMES} />;
}

import { path } from "../api/client";
import { otherOwner } from "../api/session";
import type { Snapshot } from "../api/types";
import { formatBytes } from "../format";
import { sandboxHref } from "../router";
import { Time } from "../ui";
import { StartFrom } from "./create-sandbox";
import { Inventory, type Kind } from "./inventory";

const SNAPSHOTS: Kind<Snapshot> = {
  title: "Snapshots",
  noun: "snapshot",
  icon: "camera",
  description: "Saved files and variables, from which new sandboxes can start.",
  advice: (
    <>
      Take one on a sandbox’s page, or with <code>sandbox.create_snapshot()</code>.
    </>
  ),
  listing: "/snapshots",
  idOf: ({ snapshotID }) => snapshotID,
  nameOf: ({ snapshotID }) => snapshotID,
  columns: [
    { title: "Snapshot", cell: ({ snapshotID }) => <span class="mono">{snapshotID}</span> },
    {
      title: "Taken from",
      cell: ({ sandboxID, owner }) => (
        <a class="mono" href={sandboxHref(sandboxID, otherOwner(owner))}>
          {sandboxID}
        </a>
      ),
    },
    { title: "Size", kind: "number", cell: ({ sizeBytes }) => formatBytes(sizeBytes) },
    { title: "Created", cell: ({ createdAt }) => <Time value={createdAt} /> },
  ],
  action: ({ snapshotID }) => <StartFrom template={snapshotID} />,
  deletion: {
    pathOf: ({ snapshotID }) => path`/templates/${snapshotID}`,
    consequence: "Sandboxes that were started from it keep running.",
  },
};

export function SnapshotsScreen() {
  return <Inventory kind={SNAPSHOTS} />;
}

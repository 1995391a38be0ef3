import { path } from "../api/client";
import { otherOwner } from "../api/session";
import type { Template } from "../api/types";
import { formatBytes, formatNumber, MIB } from "../format";
import { href } from "../router";
import { StateBadge, Time } from "../ui";
import { StartFrom } from "./create-sandbox";
import { Inventory, type Kind } from "./inventory";

export function templateName({ names, templateID }: Template): string {
  return names[0] ?? templateID;
}

const TEMPLATES: Kind<Template> = {
  title: "Templates",
  noun: "template",
  icon: "layers",
  description: "What sandboxes start from: the server’s templates, and those built over the API.",
  advice: (
    <>
      Build one with <code>Template.build()</code>.
    </>
  ),
  listing: "/v2/templates",
  idOf: ({ templateID }) => templateID,
  nameOf: templateName,
  isShared: ({ isDefault }) => isDefault,
  columns: [
    {
      title: "Template",
      cell: (row) => (
        <a href={href(["templates", row.templateID], { owner: otherOwner(row.owner) })}>{templateName(row)}</a>
      ),
    },
    { title: "Status", cell: ({ buildStatus }) => <StateBadge state={buildStatus} /> },
    { title: "CPUs", kind: "number", cell: ({ cpuCount }) => cpuCount },
    { title: "Memory", kind: "number", cell: ({ memoryMB }) => formatBytes(memoryMB * MIB) },
    { title: "Sandboxes started", kind: "number", cell: ({ spawnCount }) => formatNumber(spawnCount) },
    { title: "Updated", cell: ({ updatedAt }) => <Time value={updatedAt} /> },
  ],
  action: (template) => template.buildStatus === "ready" && <StartFrom template={templateName(template)} />,
  deletion: {
    pathOf: ({ templateID }) => path`/templates/${templateID}`,
    consequence: "All its builds and tags go with it. Sandboxes that were started from it keep running.",
  },
};

export function TemplatesScreen() {
  return <Inventory kind={TEMPLATES} />;
}

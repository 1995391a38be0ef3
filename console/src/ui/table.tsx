import type { ComponentChildren } from "preact";
import { useLayoutEffect, useState } from "preact/hooks";
import { formatNumber } from "../format";
import { Button } from "./button";

export interface Column<T> {
  title: string;
  cell: (row: T) => ComponentChildren;
  /** Numbers are aligned at the end. So are actions, whose title only screen readers get. "fill" gets what width is left. */
  kind?: "number" | "actions" | "fill";
}

interface TableProps<T> {
  label: string;
  /** A false entry is left out. */
  columns: (Column<T> | false)[];
  rows: T[];
  rowKey: (row: T) => string;
  /** Only one page is in the document, which keeps a long list quick. */
  pageSize?: number;
  /** What the rows were chosen by. A change of it leads back to the first page. */
  filter?: string;
}

/** On a narrow screen each row becomes a block, whose cells carry their columns' titles. */
export function Table<T>({ label, columns, rows, rowKey, pageSize = 50, filter }: TableProps<T>) {
  const [wanted, setPage] = useState(0);
  useLayoutEffect(() => setPage(0), [filter]);
  const lastPage = Math.max(0, Math.ceil(rows.length / pageSize) - 1);
  const page = Math.min(wanted, lastPage);
  const first = page * pageSize;
  const shownRows = rows.slice(first, first + pageSize);
  const shownColumns = columns.filter((column) => column !== false);
  return (
    <>
      <div class="table">
        <table aria-label={label}>
          <thead>
            <tr>
              {shownColumns.map(({ title, kind }) => (
                <th key={title} scope="col" class={kind && `cell-${kind}`}>
                  <span class={kind === "actions" ? "visually-hidden" : undefined}>{title}</span>
                </th>
              ))}
            </tr>
          </thead>
          <tbody>
            {shownRows.map((row) => (
              <tr key={rowKey(row)}>
                {shownColumns.map(({ title, kind, cell }) => (
                  <td key={title} data-title={title} class={kind && `cell-${kind}`}>
                    {cell(row)}
                  </td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      </div>
      {lastPage > 0 && (
        <nav class="pager" aria-label={`Pages of ${label}`}>
          <span class="muted">
            {formatNumber(first + 1)}–{formatNumber(first + shownRows.length)} of {formatNumber(rows.length)}
          </span>
          <Button small icon="back" label="Previous page" disabled={page === 0} onClick={() => setPage(page - 1)} />
          <Button small icon="next" label="Next page" disabled={page === lastPage} onClick={() => setPage(page + 1)} />
        </nav>
      )}
    </>
  );
}

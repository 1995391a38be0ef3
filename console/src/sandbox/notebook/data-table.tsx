import { useState } from "preact/hooks";
import { formatCount, formatNumber } from "../../format";
import { Button } from "../../ui";
import type { Table } from "./table";

const PAGE_ROWS = 10;
const COLUMNS_MAX = 60;
const VALUE_MAX_CHARS = 300;
const DIGITS = 6;

function exactly(value: unknown): string {
  const text = typeof value === "string" ? value : (JSON.stringify(value) ?? "");
  return text.length > VALUE_MAX_CHARS ? `${text.slice(0, VALUE_MAX_CHARS)}…` : text;
}

/** Rounds a fraction as a data frame's own text does. The cell's title has the exact value. */
function briefly(value: unknown): string {
  if (typeof value !== "number") return exactly(value);
  return String(Number(Math.abs(value) < 1 ? value.toPrecision(DIGITS) : value.toFixed(DIGITS)));
}

export function DataTable({ table: { names, labelCount, rowCount, valueAt } }: { table: Table }) {
  const [first, setFirst] = useState(0);
  const rows = Array.from({ length: Math.min(PAGE_ROWS, rowCount - first) }, (_, index) => first + index);
  const columns = names.slice(0, COLUMNS_MAX).map((name, index) => ({
    name,
    isLabel: index < labelCount,
    align: rows.some((row) => typeof valueAt(row, name) === "number") ? "numeric" : undefined,
  }));
  const isPaged = rowCount > PAGE_ROWS;
  return (
    <div class="output-table">
      <div>
        <table>
          <thead>
            <tr>
              {columns.map(({ name, align }) => (
                <th key={name} scope="col" class={align}>
                  {exactly(name)}
                </th>
              ))}
            </tr>
          </thead>
          <tbody>
            {rows.map((row) => (
              <tr key={row}>
                {columns.map(({ name, isLabel, align }) => {
                  const value = valueAt(row, name);
                  const Tag = isLabel ? "th" : "td";
                  return (
                    <Tag key={name} class={value === null ? `${align ?? ""} muted` : align} title={exactly(value)}>
                      {briefly(value)}
                    </Tag>
                  );
                })}
              </tr>
            ))}
          </tbody>
        </table>
      </div>
      {(isPaged || !rowCount || names.length > COLUMNS_MAX) && (
        <p class="row hint">
          {isPaged && (
            <>
              <Button
                small
                icon="back"
                label="Previous rows"
                disabled={!first}
                onClick={() => setFirst(first - PAGE_ROWS)}
              />
              <Button
                small
                icon="next"
                label="Next rows"
                disabled={first + PAGE_ROWS >= rowCount}
                onClick={() => setFirst(first + PAGE_ROWS)}
              />
              {`${formatNumber(first + 1)}–${formatNumber(first + rows.length)} of `}
            </>
          )}
          {formatCount(rowCount, "row")}
          {names.length > COLUMNS_MAX && `, and the first ${COLUMNS_MAX} of ${formatCount(names.length, "column")}`}
        </p>
      )}
    </div>
  );
}

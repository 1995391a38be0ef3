// One quantity over time, under a dashed line at its limit.
import "uplot/dist/uPlot.min.css";

import { useEffect, useRef, useState } from "preact/hooks";
import uPlot from "uplot";
import { formatClock } from "../../format";
import { useIsDark } from "../../theme";
import { Card } from "../../ui";

const HEIGHT = 200;
const SPAN_MIN_SECONDS = 30;

interface GraphProps {
  title: string;
  times: number[];
  values: number[];
  limit: number;
  limitText: string;
  format: (value: number) => string;
}

/** A canvas needs the color itself, and not a token's choice between light and dark. */
function colorOf(element: HTMLElement, token: string): string {
  element.style.color = `var(${token})`;
  return getComputedStyle(element).color;
}

function timeRange({ data: [times] }: uPlot): [number, number] {
  const last = times[times.length - 1] ?? 0;
  return [Math.min(times[0] ?? 0, last - SPAN_MIN_SECONDS), last];
}

function optionsFor(host: HTMLElement, { limit, format }: GraphProps): uPlot.Options {
  const accent = colorOf(host, "--accent");
  const axis = {
    stroke: colorOf(host, "--muted"),
    font: `12px ${getComputedStyle(host).fontFamily}`,
    ticks: { show: false },
    grid: { stroke: colorOf(host, "--border"), width: 1 },
  };
  return {
    width: host.clientWidth,
    height: HEIGHT,
    padding: [8, 28, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false, y: false } },
    scales: {
      x: { range: timeRange },
      y: { range: [0, limit * 1.04] },
    },
    axes: [
      { ...axis, size: 28, space: 90, values: (_, times) => times.map((time) => formatClock(1000 * time)) },
      {
        ...axis,
        size: 64,
        splits: () => [0, 1, 2, 3, 4].map((quarters) => (quarters * limit) / 4),
        values: (_, values) => values.map(format),
      },
    ],
    series: [
      {},
      {
        stroke: accent,
        width: 2,
        fill: accent.replace(")", ", 0.12)"),
        points: { show: (plot) => plot.data[0].length < 2 },
      },
    ],
    hooks: {
      drawAxes: [
        (plot) => {
          const { ctx, bbox } = plot;
          const y = plot.valToPos(limit, "y", true);
          ctx.save();
          ctx.strokeStyle = colorOf(host, "--danger");
          ctx.lineWidth = devicePixelRatio;
          ctx.setLineDash([5 * devicePixelRatio]);
          ctx.stroke(new Path2D(`M${bbox.left} ${y}h${bbox.width}`));
          ctx.restore();
        },
      ],
    },
  };
}

export function Graph(props: GraphProps) {
  const { title, times, values, limit, limitText, format } = props;
  const host = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot | undefined>(undefined);
  const [pointed, setPointed] = useState<number>();
  const isDark = useIsDark();

  useEffect(() => {
    const element = host.current as HTMLElement;
    const options = optionsFor(element, props);
    options.plugins = [{ hooks: { setCursor: ({ cursor }) => setPointed(cursor.idx ?? undefined) } }];
    const created = new uPlot(options, [times, values], element);
    const observer = new ResizeObserver(() => created.setSize({ width: element.clientWidth, height: HEIGHT }));
    observer.observe(element);
    plot.current = created;
    return () => {
      observer.disconnect();
      created.destroy();
    };
  }, [isDark, limit]);
  useEffect(() => plot.current?.setData([times, values]), [times, values]);

  const index = pointed ?? values.length - 1;
  const reading = (
    <p class="graph-reading">
      <strong>{format(values[index] ?? 0)}</strong>{" "}
      <span class="muted">at {formatClock(1000 * (times[index] ?? 0))}</span>
    </p>
  );
  const peak = format(Math.max(...values));
  return (
    <Card title={title} actions={reading}>
      <div ref={host} class="graph" role="img" aria-label={`${title} over time`} />
      <p class="graph-key hint">
        <span>Peak {peak}</span>
        <span class="graph-limit">Limit {limitText}</span>
      </p>
    </Card>
  );
}

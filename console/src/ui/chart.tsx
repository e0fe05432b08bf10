import { useEffect, useRef, useState } from "preact/hooks";
import UPlot from "uplot";
import { moment } from "./format";
import { colour, theme } from "./theme";

export interface Series {
  name: string;
  /** A colour of the style sheet. */
  tone: "accent" | "bad" | "warn" | "info";
  values: (number | null)[];
}

interface ChartProps {
  title: string;
  timesS: number[];
  series: Series[];
  format: (value: number) => string;
  bars?: boolean;
  /** The round numbers for its axis. */
  steps: number[];
}

const HEIGHT_PX = 150;

function optionsFor({ series, format, bars, steps }: ChartProps, point: (index: number | null) => void) {
  const axis = { stroke: colour("faint"), font: '11px "Inter Variable", sans-serif', ticks: { show: false } };
  return {
    legend: { show: false },
    padding: [8, 12, 0, 0],
    cursor: { y: false, drag: { x: false }, sync: { key: "overview" } },
    hooks: { setCursor: [(plot) => point(plot.cursor.idx ?? null)] },
    scales: { y: { range: (_, __, most) => [0, Math.max(most ?? 0, 1) * 1.15] } },
    axes: [
      { ...axis, size: 26, space: 80, grid: { show: false }, values: (_, times) => times.map(clockTime) },
      {
        ...axis,
        size: 58,
        incrs: steps,
        grid: { stroke: colour("line"), width: 1 },
        values: (_, values) => values.map(format),
      },
    ],
    series: [
      {},
      ...series.map(({ tone }) => {
        const stroke = colour(tone);
        if (bars)
          return { fill: stroke, width: 0, points: { show: false }, paths: UPlot.paths.bars?.({ size: [0.8, 24, 1] }) };
        const fill = series.length === 1 ? stroke.replace("rgb(", "rgba(").replace(")", ", 0.12)") : undefined;
        // A value between two gaps has no line to lie on.
        return { stroke, fill, width: 1.5, points: { show: series.length > 1, size: 3, fill: stroke } };
      }),
    ],
  } satisfies Partial<UPlot.Options>;
}

function clockTime(timeS: number): string {
  return new Date(timeS * 1000).toLocaleTimeString(undefined, { hour: "numeric", minute: "2-digit" });
}

export function Chart(props: ChartProps) {
  const { title, timesS, series, format } = props;
  const holder = useRef<HTMLDivElement>(null);
  const plot = useRef<UPlot | null>(null);
  const [index, setIndex] = useState<number | null>(null);
  const data: UPlot.AlignedData = [timesS, ...series.map(({ values }) => values)];

  useEffect(() => {
    const element = holder.current as HTMLElement;
    const size = () => ({ width: element.clientWidth, height: HEIGHT_PX });
    const made = (plot.current = new UPlot({ ...size(), ...optionsFor(props, setIndex) }, data, element));
    const observer = new ResizeObserver(() => made.setSize(size()));
    observer.observe(element);
    return () => (observer.disconnect(), made.destroy());
  }, [theme.value]);
  useEffect(() => plot.current?.setData(data), [timesS]);

  const pointedS = index === null ? undefined : timesS[index];
  return (
    <figure class="card chart">
      <figcaption>
        <h2>{title}</h2>
        {pointedS && <span>{moment(new Date(pointedS * 1000).toISOString())}</span>}
        {series.map(({ name, tone, values }) => {
          const value = index === null ? null : (values[index] ?? null);
          return (
            <span key={name} class={`legend ${tone}`}>
              {name} {value !== null && <b>{format(value)}</b>}
            </span>
          );
        })}
      </figcaption>
      <div ref={holder} role="img" aria-label={`${title} over time`} />
    </figure>
  );
}

import React from 'react';

import { History, Series } from './api';

interface Props {
  history: History;
  memory: Series;
  total: number;
  busy: Series;
}

/** The seconds that a chart covers: all there is of the range, so that a young history fills it too. */
export function span({ times, step }: History): number {
  return (times[times.length - 1] ?? 0) + step - (times[0] ?? 0);
}

/** Runs of points in a 100 by 100 box. A line breaks where nothing was sampled. */
function runs(history: History, values: Series, top: number): [number, number][][] {
  const { times, step } = history;
  const end = (times[times.length - 1] ?? 0) + step;
  const width = span(history);
  const found: [number, number][][] = [];
  let previous = -Infinity;
  times.forEach((time, index) => {
    const value = values[index] ?? null;
    if (value !== null) {
      if (time - previous > Math.max(5, 3 * step)) {
        found.push([]);
      }
      // A point is the peak of a whole step, so even the first one has a width.
      const y = 100 - 100 * Math.min(1, value / top);
      found[found.length - 1]?.push(
        [100 - (100 * (end - time)) / width, y],
        [100 - (100 * (end - time - step)) / width, y]
      );
    }
    previous = value === null ? -Infinity : time;
  });
  return found;
}

function line(run: [number, number][]): string {
  return `M${run.map(([x, y]) => `${x.toFixed(1)} ${y.toFixed(1)}`).join('L')}`;
}

export function Chart({ history, memory, total, busy }: Props): React.ReactElement {
  const used = runs(history, memory, total);
  return (
    <svg className="ipygpu-chart" viewBox="0 -3 100 104" preserveAspectRatio="none" role="img">
      <title>Memory in use (filled) and time busy (dashed), at their peaks</title>
      <path className="ipygpu-area" d={used.map(run => `${line(run)}V101H${run[0]?.[0]}Z`).join('')} />
      <path className="ipygpu-memory" d={used.map(line).join('')} />
      <path className="ipygpu-busy" d={runs(history, busy, 100).map(line).join('')} />
    </svg>
  );
}

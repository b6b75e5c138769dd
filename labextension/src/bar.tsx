import React from 'react';

import { Device } from './api';
import { Colours, keyOf } from './colours';
import { percent } from './format';

const THINNEST_PERCENT = 1;

/** A GPU's memory, split by holder. Those too thin to see share one part. */
export function Bar({ device, colours }: { device: Device; colours: Colours }): React.ReactElement {
  const parts = device.holders.map(holder => ({
    holder,
    width: percent({ memory_used: holder.memory_used, memory_total: device.memory_total })
  }));
  const rest = parts.reduce((total, { width }) => total + (width < THINNEST_PERCENT ? width : 0), 0);
  return (
    <span className="ipygpu-bar" aria-hidden>
      {parts
        .filter(({ width }) => width >= THINNEST_PERCENT)
        .map(({ holder, width }) => (
          <span key={keyOf(holder)} style={{ width: `${width}%`, background: colours.of(holder) }} />
        ))}
      <span className="ipygpu-rest" style={{ width: `${rest}%` }} />
    </span>
  );
}

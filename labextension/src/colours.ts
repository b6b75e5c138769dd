import { Holder } from './api';

const COLOURS = ['#3b8bd9', '#d9822b', '#2e9e4f', '#a463d6', '#d1568f', '#1fa5a5', '#b5a000', '#8c6d55'];
const GREYS: Record<string, string> = { desktop: '#7d8aa0', unattributed: '#9a9a9a' };

export function keyOf(holder: Holder): string {
  return holder.kernel_id ?? holder.name;
}

/** A holder keeps its colour on every GPU, and when others come and go. */
export class Colours {
  private indices = new Map<string, number>();

  assign(holders: Holder[]): void {
    const keys = new Set(holders.filter(holder => !GREYS[holder.kind]).map(keyOf));
    this.indices = new Map([...this.indices].filter(([key]) => keys.has(key)));
    const taken = new Set(this.indices.values());
    const unused = [...COLOURS.keys()].filter(index => !taken.has(index));
    for (const key of keys) {
      if (!this.indices.has(key)) {
        this.indices.set(key, unused.shift() ?? this.indices.size % COLOURS.length);
      }
    }
  }

  of(holder: Holder): string | undefined {
    return GREYS[holder.kind] ?? COLOURS[this.indices.get(keyOf(holder)) ?? 0];
  }
}

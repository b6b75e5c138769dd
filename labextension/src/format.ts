import { Device, Holder, Usage } from './api';

const MIB = 2 ** 20;
const GIB = 2 ** 30;

export function size(bytes: number | null): string {
  if (bytes === null) {
    return 'unknown';
  }
  return bytes >= GIB ? `${(bytes / GIB).toFixed(1)} GiB` : `${Math.round(bytes / MIB)} MiB`;
}

/** Null if any part is unknown. */
export function sum(parts: { memory_used: number | null }[]): number | null {
  const isKnown = parts.every(part => part.memory_used !== null);
  return isKnown ? parts.reduce((total, part) => total + (part.memory_used ?? 0), 0) : null;
}

export function amount({ memory_used: used, memory_total: total }: Usage): string {
  return used === null || !total ? 'memory unknown' : `${(used / GIB).toFixed(1)} / ${(total / GIB).toFixed(1)} GiB`;
}

export function percent({ memory_used: used, memory_total: total }: Usage): number {
  return used && total ? (100 * used) / total : 0;
}

export function duration(seconds: number): string {
  const [length, unit] =
    seconds < 60 ? [1, 's'] : seconds < 3600 ? [60, 'min'] : seconds < 172_800 ? [3600, 'h'] : [86_400, 'days'];
  return `${Math.max(0, Math.floor(seconds / length))} ${unit}`;
}

/** A chart's span. It is rounded, and keeps the smaller unit longer, so that 110 minutes are not called an hour. */
export function period(seconds: number): string {
  const [length, unit] = seconds < 120 ? [1, 's'] : seconds < 3 * 3600 ? [60, 'min'] : [3600, 'h'];
  return `${Math.round(seconds / length)} ${unit}`;
}

/** `now` is the server's time, since the browser's clock may differ. */
export function activity({ state, since, cell }: Holder, now: number): string {
  return since !== null && (state === 'idle' || state === 'busy')
    ? `${state} for ${duration(now - since)}${cell === null ? '' : ` in cell [${cell}]`}`
    : (state ?? '');
}

/** One sentence for each reason why GPUs can't be read. A driver's fault hits them all, and is said once. */
export function faults(devices: Device[]): string[] {
  const reasons = new Set(devices.flatMap(device => device.error ?? []));
  return [...reasons].map(reason => {
    const indices = devices.filter(device => device.error === reason).map(device => device.index);
    return `${indices.length > 1 ? 'GPUs' : 'GPU'} ${indices.join(', ')}: ${reason}`;
  });
}

export function readings(device: Device): string {
  const limit = device.power_limit ? ` / ${Math.round(device.power_limit)}` : '';
  return [
    device.utilization !== null && `${device.utilization}% busy`,
    device.temperature !== null && `${device.temperature} °C`,
    device.power !== null && `${Math.round(device.power)}${limit} W`,
    device.memory_is_shared && "shares the host's RAM"
  ]
    .filter(Boolean)
    .join(' · ');
}

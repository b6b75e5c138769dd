import { Device, Holder, Usage } from './api';

const MIB = 2 ** 20;
const GIB = 2 ** 30;

export function size(bytes: number | null): string {
  if (bytes === null) {
    return 'unknown';
  }
  return bytes >= GIB ? `${(bytes / GIB).toFixed(1)} GiB` : `${Math.round(bytes / MIB)} MiB`;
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

/** `now` is the server's time, since the browser's clock may differ. */
export function activity({ state, since }: Holder, now: number): string {
  return since !== null && (state === 'idle' || state === 'busy')
    ? `${state} for ${duration(now - since)}`
    : (state ?? '');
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

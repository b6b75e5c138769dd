import { Device } from './api';

const SHOWN_UNASKED = 2;

/** Which GPUs are shown in detail, under the overview. */
export class Selection {
  showsAll = false;
  private devices: Device[] = [];
  private chosen: string | null = null;
  /** The first that this server's notebooks used. They stay, so that a shutdown's effect can be seen. */
  private used = new Set<string>();

  constructor(private onChange: () => void) {}

  /** Whether there is anything for "Show all" to do or to undo. */
  get hasChoice(): boolean {
    return this.devices.length > SHOWN_UNASKED || this.chosen !== null;
  }

  follow(devices: Device[]): void {
    this.devices = devices;
    const withNotebooks = devices.filter(device => device.holders.some(holder => holder.kind === 'notebook'));
    const known = [...this.used].filter(uuid => devices.some(device => device.uuid === uuid));
    this.used = new Set([...new Set([...known, ...withNotebooks.map(device => device.uuid)])].slice(0, SHOWN_UNASKED));
  }

  has({ uuid }: Device): boolean {
    if (this.showsAll) {
      return true;
    }
    if (this.devices.some(device => device.uuid === this.chosen)) {
      return uuid === this.chosen;
    }
    return this.devices.length <= SHOWN_UNASKED || this.used.has(uuid);
  }

  choose({ uuid }: Device): void {
    [this.chosen, this.showsAll] = [uuid, false];
    this.onChange();
  }

  toggleAll(): void {
    [this.chosen, this.showsAll] = [null, !this.showsAll && this.devices.length > SHOWN_UNASKED];
    this.onChange();
  }
}

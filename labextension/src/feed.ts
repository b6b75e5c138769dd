/** Polls quickly while the sidebar is open, slowly for the status bar alone, and not at all in a hidden tab. */
import { ServerConnection } from '@jupyterlab/services';
import { VDomModel } from '@jupyterlab/ui-components';

import { explain, History, request, Sample } from './api';
import { HistoryRange } from './history';

export interface Settings {
  interval: number;
  showStatusBar: boolean;
  statusBarInterval: number;
  warnAbove: number;
}

const RETRY_SECONDS = 5;
const STALE_SECONDS = 1;
const SAMPLING_SECONDS = 0.1;

export class Feed extends VDomModel {
  settings: Settings = { interval: 1, showStatusBar: true, statusBarInterval: 30, warnAbove: 90 };
  sample: Sample | null = null;
  history: History | null = null;
  /** Why the sample can't be renewed. */
  error: string | null = null;
  range = new HistoryRange(600);
  isOpen = false;
  hasStatusBar = false;

  private timer = 0;
  private round = 0;
  private historyDue = 0;

  constructor(private server: ServerConnection.ISettings) {
    super();
    document.addEventListener('visibilitychange', () => this.refresh());
  }

  get isOld(): boolean {
    return this.error !== null || this.sample?.fresh === false;
  }

  /** Poll now, and from then on as the present state asks. */
  refresh(): void {
    this.historyDue = 0;
    this.stateChanged.emit();
    void this.poll();
  }

  private async poll(): Promise<void> {
    const round = ++this.round;
    window.clearTimeout(this.timer);
    if (document.hidden || !(this.isOpen || (this.hasStatusBar && this.settings.showStatusBar))) {
      return;
    }
    let seconds = this.isOpen ? this.settings.interval : this.settings.statusBarInterval;
    try {
      const sample = await request<Sample>(this.server, this.isOpen ? 'sample' : 'sample?passive=1');
      const isDue = this.isOpen && Date.now() >= this.historyDue;
      const history = isDue ? await this.range.read(this.server, sample.time + sample.age) : null;
      if (round !== this.round) {
        return; // a later request has overtaken this one
      }
      if (history) {
        this.history = history;
        this.historyDue = Date.now() + 1000 * Math.min(history.step, 5);
      }
      [this.sample, this.error] = [sample, null];
      if (!sample.fresh && sample.status !== 'stalled') {
        seconds = Math.min(seconds, STALE_SECONDS); // a new one is on its way
      } else if (this.isOpen && sample.age < seconds) {
        seconds += SAMPLING_SECONDS - sample.age; // just after the next sample is taken
      }
    } catch (failure) {
      this.error = explain(failure);
      seconds = this.isOpen ? Math.min(RETRY_SECONDS, 2 * seconds) : seconds;
    }
    this.stateChanged.emit();
    if (round === this.round) {
      this.timer = window.setTimeout(() => void this.poll(), 1000 * seconds);
    }
  }
}

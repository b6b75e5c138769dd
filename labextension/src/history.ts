import { ServerConnection } from '@jupyterlab/services';

import { History, request } from './api';

const CHART_POINTS = 120;
const SLACK_SECONDS = 15; // for the time that the request takes

/**
 * Reads the history for one of the ranges on offer.
 *
 * The server cuts the seconds that it is asked for into 120 points. Asked for a day, a new server would put all that
 * it has into one point of 12 minutes. So this asks only for as far back as there are readings.
 */
export class HistoryRange {
  /** The range has no reading from before this time. */
  private start = -Infinity;

  constructor(readonly seconds: number) {}

  /** `now` is the server's time. */
  async read(server: ServerConnection.ISettings, now: number): Promise<History> {
    const asked = this.secondsWithReadings(now);
    const history = await request<History>(server, `history?seconds=${asked}`);
    this.start = Math.max(this.start, history.times[0] ?? -Infinity);
    return this.secondsWithReadings(now) < asked ? this.read(server, now) : history;
  }

  private secondsWithReadings(now: number): number {
    const step = Math.max(1, Math.ceil((now - this.start + SLACK_SECONDS) / CHART_POINTS));
    return Math.min(this.seconds, step * CHART_POINTS);
  }
}

import { closeIcon, VDomRenderer } from '@jupyterlab/ui-components';
import React from 'react';

import { Device, Holder, Host } from './api';
import { Chart, span } from './chart';
import { Feed } from './feed';
import { activity, amount, duration, percent, readings, size } from './format';

export interface Actions {
  check(): void;
  open(path: string): void;
  shutDown(holder: Holder): void;
}

const COLOURS = ['#3b8bd9', '#d9822b', '#2e9e4f', '#a463d6', '#d1568f', '#1fa5a5', '#b5a000', '#8c6d55'];
const GREYS: Record<string, string> = { desktop: '#7d8aa0', unattributed: '#9a9a9a' };
const RANGES = { 120: '2 min', 600: '10 min', 3600: '1 hour', 86400: '1 day' };

function keyOf(holder: Holder): string {
  return holder.kernel_id ?? holder.name;
}

export class Sidebar extends VDomRenderer<Feed> {
  /** A holder keeps its colour on every GPU, and when others come and go. */
  private colours = new Map<string, number>();

  constructor(
    feed: Feed,
    private actions: Actions
  ) {
    super(feed);
    this.id = 'ipygpu-sidebar';
    this.node.setAttribute('role', 'region');
    this.node.setAttribute('aria-label', 'GPU memory');
  }

  protected onAfterShow(): void {
    this.setOpen(true);
  }

  protected onAfterHide(): void {
    this.setOpen(false);
  }

  private setOpen(isOpen: boolean): void {
    this.model.isOpen = isOpen;
    this.model.refresh();
  }

  render(): React.ReactElement {
    const { sample, history, error, isOld, historySeconds } = this.model;
    this.assignColours(sample?.devices.flatMap(device => device.holders) ?? []);
    const notice = error ?? sample?.reason;
    return (
      <>
        <div className="ipygpu-row ipygpu-top">
          <button onClick={() => this.actions.check()}>Check this notebook</button>
          <select
            aria-label="History shown"
            value={historySeconds}
            onChange={event => this.setRange(event.target.value)}
          >
            {Object.entries(RANGES).map(([seconds, label]) => (
              <option key={seconds} value={seconds}>
                {label}
              </option>
            ))}
          </select>
        </div>
        <div role="status">
          {sample?.simulated && <div className="ipygpu-notice">Simulated: this GPU and its readings are made up.</div>}
          {notice && <div className="ipygpu-notice">{notice}</div>}
        </div>
        <div className={`ipygpu-grid ${isOld ? 'ipygpu-old' : ''}`}>
          {sample?.devices.map(device => this.device(device))}
        </div>
        <div className={error ? 'ipygpu-old' : ''}>{sample && this.host(sample.host)}</div>
        {history && (
          <div className="ipygpu-quiet ipygpu-legend">
            Charts: memory (filled) and time busy (dashed) over the last {duration(span(history))}
          </div>
        )}
      </>
    );
  }

  private setRange(seconds: string): void {
    this.model.historySeconds = Number(seconds);
    this.model.refresh();
  }

  private assignColours(holders: Holder[]): void {
    const keys = new Set(holders.filter(holder => !GREYS[holder.kind]).map(keyOf));
    this.colours = new Map([...this.colours].filter(([key]) => keys.has(key)));
    for (const key of [...keys].filter(candidate => !this.colours.has(candidate))) {
      const taken = new Set(this.colours.values());
      const free = COLOURS.findIndex((_, index) => !taken.has(index));
      this.colours.set(key, free < 0 ? this.colours.size % COLOURS.length : free);
    }
  }

  private colour(holder: Holder): string | undefined {
    return GREYS[holder.kind] ?? COLOURS[this.colours.get(keyOf(holder)) ?? 0];
  }

  private device(device: Device): React.ReactElement {
    const { history, settings } = this.model;
    const series = history?.devices[device.uuid];
    const total = device.memory_total;
    return (
      <section key={device.uuid} className="ipygpu-section ipygpu-device" aria-label={`GPU ${device.index}`}>
        <h3 className="ipygpu-clip" title={device.name}>
          GPU {device.index}: {device.name}
        </h3>
        {device.error ? (
          <div>✗ {device.error}</div>
        ) : (
          <>
            <div className="ipygpu-row">
              <span className="ipygpu-figure">{amount(device)}</span>
              {percent(device) >= settings.warnAbove && <span className="ipygpu-full">⚠ nearly full</span>}
            </div>
            <div className="ipygpu-bar" aria-hidden>
              {device.holders.map(holder => (
                <div
                  key={keyOf(holder)}
                  style={{ width: `${percent({ ...holder, memory_total: total })}%`, background: this.colour(holder) }}
                />
              ))}
            </div>
            <ul className="ipygpu-holders">{device.holders.map(holder => this.holder(holder))}</ul>
            {device.throttled_by.length > 0 && (
              <div className="ipygpu-quiet">⚠ slowed by {device.throttled_by.join(' and ')}</div>
            )}
            {history && series && total && (
              <Chart history={history} memory={series.memory_used} total={total} busy={series.utilization} />
            )}
            <div className="ipygpu-quiet">{readings(device)}</div>
          </>
        )}
      </section>
    );
  }

  private holder(holder: Holder): React.ReactElement {
    const { name, notebook } = holder;
    const label = (
      <>
        <div className="ipygpu-clip">{name}</div>
        <div className="ipygpu-quiet">{activity(holder, this.model.sample?.time ?? 0)}</div>
      </>
    );
    return (
      <li key={keyOf(holder)} className="ipygpu-row">
        <span className="ipygpu-swatch" style={{ background: this.colour(holder) }} />
        {notebook ? (
          <button
            className="ipygpu-who ipygpu-clip"
            title={`Open ${notebook}`}
            onClick={() => this.actions.open(notebook)}
          >
            {label}
          </button>
        ) : (
          <div className="ipygpu-who ipygpu-clip" title={name}>
            {label}
          </div>
        )}
        <span className="ipygpu-figure">{size(holder.memory_used)}</span>
        {holder.kernel_id ? (
          <button
            className="ipygpu-end"
            title="Shut down kernel"
            aria-label={`Shut down the kernel of ${name}`}
            onClick={() => this.actions.shutDown(holder)}
          >
            <closeIcon.react tag={null} width="16px" />
          </button>
        ) : (
          <span className="ipygpu-end" />
        )}
      </li>
    );
  }

  private host(host: Host): React.ReactElement {
    const { history } = this.model;
    return (
      <section className="ipygpu-section ipygpu-host" aria-label="Host">
        <h3>Host{host.is_limited && ', within your limits'}</h3>
        <div className="ipygpu-figure">RAM {amount(host)}</div>
        {history && host.memory_total && (
          <Chart
            history={history}
            memory={history.host.memory_used}
            total={host.memory_total}
            busy={history.host.cpu_percent}
          />
        )}
        {host.cpu_percent !== null && (
          <div className="ipygpu-quiet">
            CPU {Math.round(host.cpu_percent)}% of {host.cpus} {host.cpus === 1 ? 'core' : 'cores'}
          </div>
        )}
      </section>
    );
  }
}

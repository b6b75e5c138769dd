import { VDomRenderer } from '@jupyterlab/ui-components';
import React from 'react';

import { Feed } from './feed';
import { amount, percent } from './format';

/** The memory of the fullest GPU. */
export class StatusItem extends VDomRenderer<Feed> {
  constructor(
    feed: Feed,
    private onClick: () => void
  ) {
    super(feed);
  }

  render(): React.ReactElement | null {
    const { sample, settings, isOld, error } = this.model;
    if (!settings.showStatusBar || !sample || ['no-gpu', 'starting'].includes(sample.status)) {
      return null;
    }
    const [fullest] = [...sample.devices].sort((a, b) => percent(b) - percent(a));
    const name = `${sample.simulated ? 'Simulated ' : ''}GPU`;
    const isFull = !!fullest && !isOld && percent(fullest) >= settings.warnAbove;
    let text = `${name} ${sample.status === 'asleep' ? 'asleep' : 'unavailable'}`;
    if (fullest && !fullest.error && !error && sample.status !== 'stalled') {
      text = `${isFull ? '⚠ ' : ''}${name}${sample.devices.length > 1 ? ` ${fullest.index}` : ''}: ${amount(fullest)}`;
    }
    return (
      <button
        className={`ipygpu-status ${isFull ? 'ipygpu-full' : ''} ${isOld ? 'ipygpu-old' : ''}`}
        title={
          error ??
          sample.reason ??
          (isOld ? 'This reading is old. A new one is on its way.' : 'Show who holds the GPU memory')
        }
        onClick={this.onClick}
      >
        {text}
      </button>
    );
  }
}

/** Shutting a kernel down, after saying what that frees and what it does not. */
import { JupyterFrontEnd } from '@jupyterlab/application';
import { Dialog } from '@jupyterlab/apputils';
import React from 'react';

import { Device, Holder, Process, request, Survivor } from './api';
import { SteadyDialog } from './dialog';
import { Feed } from './feed';
import { duration, size, sum } from './format';

export async function confirmShutdown(app: JupyterFrontEnd, feed: Feed, holder: Holder): Promise<boolean> {
  const { sample, isOld } = feed;
  const survivors = await askForSurvivors(app, holder);
  const body = (
    <div className="ipygpu-message">
      <p>
        <b>{holder.notebook ?? holder.name}</b>
      </p>
      <p>{loss(holder, sample?.time ?? 0)}</p>
      <p>
        {survivors && sample && !isOld
          ? gain(processesOf(holder, sample.devices), survivors)
          : 'It is not known how much GPU memory this frees.'}
      </p>
      {survivors && survivors.length > 0 && <Warning survivors={survivors} />}
    </div>
  );
  const buttons = [Dialog.cancelButton(), Dialog.warnButton({ label: 'Shut Down' })];
  return (await new SteadyDialog({ title: 'Shut down kernel?', body, buttons }).launch()).button.accept;
}

export async function shutDownKernel(app: JupyterFrontEnd, { kernel_id }: Holder): Promise<void> {
  if (kernel_id) {
    await app.serviceManager.kernels.shutdown(kernel_id);
    await app.serviceManager.sessions.refreshRunning();
  }
}

/** Null if the server does not say. */
async function askForSurvivors(app: JupyterFrontEnd, holder: Holder): Promise<Survivor[] | null> {
  const path = `kernels/${holder.kernel_id}/survivors`;
  try {
    return (await request<{ processes: Survivor[] }>(app.serviceManager.serverSettings, path)).processes;
  } catch {
    return null;
  }
}

/** On every GPU, and not only the one whose row was clicked. */
function processesOf({ kernel_id }: Holder, devices: Device[]): Process[] {
  return devices.flatMap(device => {
    const pids = new Set(device.holders.find(holder => holder.kernel_id === kernel_id)?.pids);
    return device.processes.filter(process => pids.has(process.pid));
  });
}

function loss({ state, since, cell }: Holder, now: number): string {
  if (state === 'busy') {
    return `Its variables will be lost, and it is ${cell === null ? 'busy' : 'running a cell'}.`;
  }
  const idleness = state === 'idle' && since !== null ? ` Its last cell ended ${duration(now - since)} ago.` : '';
  return `Its variables will be lost.${idleness}`;
}

function gain(processes: Process[], survivors: Survivor[]): string {
  const ended = processes.filter(process => !survivors.some(survivor => survivor.pid === process.pid));
  if (ended.length === 0) {
    return 'This frees no GPU memory.';
  }
  const bytes = sum(ended);
  return bytes === null
    ? 'This frees the GPU memory of the processes that end with it. The driver does not say how much that is.'
    : `This frees ${size(bytes)} of GPU memory.`;
}

function Warning({ survivors }: { survivors: Survivor[] }): React.ReactElement {
  return (
    <div className="ipygpu-notice">
      {survivors.length === 1
        ? '⚠ It started a process that Jupyter will not end. Expect it to stay, and keep its GPU memory:'
        : `⚠ It started ${survivors.length} processes that Jupyter will not end. Expect them to stay, and keep their GPU memory:`}
      <ul>
        {survivors.map(({ pid, name, memory_used }) => (
          <li key={pid}>
            {name}, PID {pid}, {memory_used === null ? 'memory unknown' : size(memory_used)}
          </li>
        ))}
      </ul>
      To free that memory, end {survivors.length === 1 ? 'the process' : 'them'} from a terminal.
    </div>
  );
}

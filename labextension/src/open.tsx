/** Opening the notebook of a row. */
import { JupyterFrontEnd } from '@jupyterlab/application';
import { Dialog } from '@jupyterlab/apputils';
import React from 'react';

import { Holder, statusOf } from './api';
import { tell } from './dialog';

type Outcome = 'opened' | 'not-opened' | 'wants-shutdown';

export async function openNotebook(app: JupyterFrontEnd, holder: Holder): Promise<Outcome> {
  // The row may be out of date, and opening a path that has no session would start another kernel.
  const { sessions } = app.serviceManager;
  await sessions.refreshRunning();
  const paths = [...sessions.running()]
    .filter(session => session.type === 'notebook' && session.kernel?.id === holder.kernel_id)
    .map(session => session.path);
  const path = paths.find(candidate => candidate === holder.notebook) ?? paths[0];
  if (path === undefined) {
    await tell('Notebook not opened', `${holder.notebook} no longer has this kernel. It may have been shut down.`);
    return 'not-opened';
  }
  if (await isFile(app, path)) {
    await app.commands.execute('docmanager:open', { path });
    return 'opened';
  }
  // A session follows a rename only while the notebook is open, so nothing records where the file went.
  const message = (
    <>
      <p>
        <b>{path}</b> was renamed, moved or deleted, and its kernel is still running.
      </p>
      <p>
        To get back to its variables, put the notebook back under that path. Opening it under another path starts a new
        kernel.
      </p>
    </>
  );
  const offer = Dialog.okButton({ label: 'Shut Down Kernel…' });
  return (await tell('Notebook not found', message, [offer])) ? 'wants-shutdown' : 'not-opened';
}

async function isFile(app: JupyterFrontEnd, path: string): Promise<boolean> {
  try {
    return (await app.serviceManager.contents.get(path, { content: false })).type !== 'directory';
  } catch (error) {
    if (statusOf(error) === 404) {
      return false;
    }
    throw error;
  }
}

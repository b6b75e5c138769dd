/** What the sidebar's buttons do. */
import { JupyterFrontEnd } from '@jupyterlab/application';
import { Dialog, ISessionContext, Notification, showDialog, showErrorMessage } from '@jupyterlab/apputils';
import { Widget } from '@lumino/widgets';

import { Holder, HtmlResult, request } from './api';

export async function shutDown(app: JupyterFrontEnd, holder: Holder): Promise<void> {
  const { button } = await showDialog({
    title: 'Shut down kernel?',
    body: `This frees the GPU memory of ${holder.name}. Its variables will be lost${holder.state === 'busy' ? ', and it is running a cell' : ''}.`,
    buttons: [Dialog.cancelButton(), Dialog.warnButton({ label: 'Shut Down' })],
    defaultButton: 0
  });
  if (button.accept && holder.kernel_id) {
    const { kernels, sessions } = app.serviceManager;
    await kernels.shutdown(holder.kernel_id);
    await sessions.refreshRunning();
  }
}

export async function checkNotebook(app: JupyterFrontEnd): Promise<void> {
  // By shape, so that consoles work too and no notebook package is needed.
  const session = (app.shell.currentWidget as { sessionContext?: ISessionContext } | null)?.sessionContext?.session;
  if (!session?.kernel) {
    return showErrorMessage('Nothing to check', 'Open a notebook that has a running kernel first.');
  }
  const route = `kernels/${session.kernel.id}`;
  const report = await post(app, `${route}/check`, `Checking ${session.name}…`);
  const offer = report.can_save ? [Dialog.okButton({ label: 'Save a Repaired Kernel' })] : [];
  if (await show(`GPU check: ${session.name}`, report, offer)) {
    const repair = await post(app, `${route}/save`, 'Saving a repaired kernel…');
    await app.serviceManager.kernelspecs.refreshSpecs();
    await show('Repaired kernel', repair, []);
  }
}

async function post(app: JupyterFrontEnd, path: string, progress: string): Promise<HtmlResult> {
  const notification = Notification.emit(progress, 'in-progress', { autoClose: false });
  try {
    return await request<HtmlResult>(app.serviceManager.serverSettings, path, 'POST');
  } finally {
    Notification.dismiss(notification);
  }
}

async function show(title: string, { html }: HtmlResult, more: Dialog.IButton[]): Promise<boolean> {
  const body = new Widget();
  body.node.innerHTML = html; // the server's own template, which escapes every value
  const { button } = await showDialog({
    title,
    body,
    buttons: [Dialog.cancelButton({ label: 'Close' }), ...more],
    defaultButton: 0
  });
  return button.accept;
}

/** "Check this notebook", and the repair that it may offer. */
import { JupyterFrontEnd } from '@jupyterlab/application';
import { Clipboard, Dialog, ISessionContext, Notification } from '@jupyterlab/apputils';
import { Widget } from '@lumino/widgets';

import { HtmlResult, request } from './api';
import { SteadyDialog, tell } from './dialog';

export async function checkNotebook(app: JupyterFrontEnd): Promise<void> {
  // By shape, so that consoles work too and no notebook package is needed.
  const session = (app.shell.currentWidget as { sessionContext?: ISessionContext } | null)?.sessionContext?.session;
  if (!session?.kernel) {
    await tell('Nothing to check', 'Open a notebook that has a running kernel first.');
    return;
  }
  const route = `kernels/${session.kernel.id}`;
  const name = session.type === 'notebook' ? session.path : session.name;
  const report = await post(app, `${route}/check`, `Checking ${name}…`);
  const { button } = await new ReportDialog(`GPU check: ${name}`, report).launch();
  if (button.accept) {
    const repair = await post(app, `${route}/save`, 'Saving a repaired kernel…');
    await app.serviceManager.kernelspecs.refreshSpecs();
    await new ReportDialog('Repaired kernel', repair).launch();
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

const COPY_BUTTON = 1;

class ReportDialog extends SteadyDialog {
  private markdown: string | undefined;
  private confirmation = document.createElement('span');

  constructor(title: string, { html, markdown, can_save }: HtmlResult) {
    const body = new Widget();
    body.node.innerHTML = html; // the server's own template, which escapes every value
    const buttons = [Dialog.cancelButton({ label: 'Close' })];
    if (markdown) {
      buttons.push(Dialog.cancelButton({ label: 'Copy Report', caption: 'Copy as Markdown, for a bug report' }));
    }
    if (can_save) {
      buttons.push(Dialog.okButton({ label: 'Save a Repaired Kernel' }));
    }
    super({ title, body, buttons });
    this.markdown = markdown;
    this.confirmation.setAttribute('role', 'status');
    this.node.querySelector('.jp-Dialog-footer button')?.before(this.confirmation);
  }

  /** Copying leaves the dialog open. */
  resolve(index?: number): void {
    if (this.markdown && index === COPY_BUTTON) {
      this.confirmation.textContent = copy(this.markdown) ? 'Copied as Markdown.' : 'The browser refused to copy.';
    } else {
      super.resolve(index);
    }
  }
}

/** JupyterLab's helper works on plain http too. It reports nothing, but a browser that refuses sends no event. */
function copy(text: string): boolean {
  let isCopied = false;
  const note = () => (isCopied = true);
  document.addEventListener('copy', note, true);
  Clipboard.copyToSystem(text);
  document.removeEventListener('copy', note, true);
  return isCopied;
}

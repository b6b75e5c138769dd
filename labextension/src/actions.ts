/** What the sidebar's buttons do. An action that is under way is not started again, so a double click counts once. */
import { JupyterFrontEnd } from '@jupyterlab/application';

import { Holder } from './api';
import { checkNotebook } from './check';
import { tell } from './dialog';
import { Feed } from './feed';
import { openNotebook } from './open';
import { confirmShutdown, shutDownKernel } from './shutdown';

export interface Actions {
  check: () => void;
  open: (holder: Holder) => void;
  shutDown: (holder: Holder) => void;
}

/** `afterRowDialog` is called when a dialog about a row has closed. The row may be gone by then. */
export function createActions(app: JupyterFrontEnd, feed: Feed, afterRowDialog: () => void): Actions {
  const underWay = new Set<string>();

  async function once(key: string, work: () => Promise<void>): Promise<void> {
    if (underWay.has(key)) {
      return;
    }
    underWay.add(key);
    try {
      await work();
    } catch (error) {
      await tell('ipygpu', error instanceof Error ? error.message : String(error));
    } finally {
      underWay.delete(key);
    }
  }

  function shutDown(holder: Holder): void {
    const key = `shutdown ${holder.kernel_id}`;
    if (!underWay.has(key)) {
      void once('confirmation', async () => {
        const isConfirmed = await confirmShutdown(app, feed, holder);
        afterRowDialog();
        if (isConfirmed) {
          // A busy kernel takes seconds to end, and the user may go on to another meanwhile.
          void once(key, () => shutDownKernel(app, holder));
        }
      });
    }
  }

  async function open(holder: Holder): Promise<void> {
    const outcome = await openNotebook(app, holder);
    if (outcome !== 'opened') {
      afterRowDialog();
    }
    if (outcome === 'wants-shutdown') {
      shutDown(holder);
    }
  }

  return {
    check: () => void once('check', () => checkNotebook(app)),
    open: holder => void once(`open ${holder.kernel_id}`, () => open(holder)),
    shutDown
  };
}

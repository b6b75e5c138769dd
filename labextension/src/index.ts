import { ILayoutRestorer, JupyterFrontEnd, JupyterFrontEndPlugin } from '@jupyterlab/application';
import { ICommandPalette } from '@jupyterlab/apputils';
import { ISettingRegistry } from '@jupyterlab/settingregistry';
import { IStatusBar } from '@jupyterlab/statusbar';
import { LabIcon } from '@jupyterlab/ui-components';

import { createActions } from './actions';
import { Feed, Settings } from './feed';
import { Sidebar } from './sidebar';
import { StatusItem } from './status';

const ID = 'ipygpu:plugin';
const CHECK = 'ipygpu:check-notebook';
const SHOW = 'ipygpu:show-sidebar';

const icon = new LabIcon({
  name: 'ipygpu:card',
  svgstr: `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24" width="16"><path class="jp-icon3" fill="#616161"
    fill-rule="evenodd" d="M1 3h3v2h19v13h-6v2H8v-2H4v4H2V5H1zm15.5 4.5a4 4 0 1 0 .01 0zm0 2.5a1.5 1.5 0 1 1-.01 0zM6 8v2h4V8zm0 5v2h4v-2z"/></svg>`
});

async function followSettings(registry: ISettingRegistry | null, feed: Feed): Promise<void> {
  const settings = await registry?.load(ID).catch(() => null);
  const apply = () => {
    feed.settings = { ...feed.settings, ...(settings?.composite as Partial<Settings> | undefined) };
    feed.refresh();
  };
  settings?.changed.connect(apply);
  apply();
}

const plugin: JupyterFrontEndPlugin<void> = {
  id: ID,
  description: "Shows who holds the GPU's memory, and checks a notebook's kernel.",
  autoStart: true,
  optional: [ISettingRegistry, IStatusBar, ICommandPalette, ILayoutRestorer],
  activate(
    app: JupyterFrontEnd,
    registry: ISettingRegistry | null,
    statusBar: IStatusBar | null,
    palette: ICommandPalette | null,
    restorer: ILayoutRestorer | null
  ) {
    const feed = new Feed(app.serviceManager.serverSettings);
    const actions = createActions(app, feed, () => sidebar.recoverFocus());
    const sidebar: Sidebar = new Sidebar(feed, actions);
    const show = () => {
      app.shell.activateById(sidebar.id);
      // Not in onActivateRequest, which a page that is restoring its layout also calls.
      requestAnimationFrame(() => sidebar.node.focus());
    };
    Object.assign(sidebar.title, { icon, caption: 'GPU Memory' });
    app.shell.add(sidebar, 'left', { rank: 250 });
    restorer?.add(sidebar, sidebar.id);
    // Notebook 7 has the service, and no bar on the page to poll for.
    feed.hasStatusBar = statusBar !== null && app.name !== 'Jupyter Notebook';
    statusBar?.registerStatusItem(ID, { item: new StatusItem(feed, show), align: 'left', rank: 3 });

    app.commands.addCommand(CHECK, { label: 'Check This Notebook for GPU Problems', execute: actions.check });
    app.commands.addCommand(SHOW, { label: 'Show GPU Memory', execute: show });
    for (const command of [CHECK, SHOW]) {
      palette?.addItem({ command, category: 'GPU' });
    }
    void followSettings(registry, feed);
  }
};

export default plugin;

/** The list of a GPU's holders. */
import { closeIcon } from '@jupyterlab/ui-components';
import React from 'react';

import { Actions } from './actions';
import { Holder } from './api';
import { Colours, keyOf } from './colours';
import { activity, size, sum } from './format';

const MOST_NOTEBOOKS = 8;
const MOST_OTHERS = 5;

export interface RowContext {
  actions: Actions;
  colours: Colours;
  /** The server's time. */
  now: number;
}

export function largestFirst(holders: Holder[]): Holder[] {
  return [...holders].sort((a, b) => (b.memory_used ?? 0) - (a.memory_used ?? 0));
}

/** Those that a long list leaves out. Notebooks are counted apart, since the user can act on them. */
function smallest(holders: Holder[]): Set<Holder> {
  const notebooks = largestFirst(holders.filter(holder => holder.kind === 'notebook'));
  const others = largestFirst(holders.filter(holder => holder.kind !== 'notebook'));
  const rest = [...notebooks.slice(MOST_NOTEBOOKS), ...others.slice(MOST_OTHERS)];
  return new Set(rest.length > 1 ? rest : []);
}

export function Holders({ holders, context }: { holders: Holder[]; context: RowContext }): React.ReactElement {
  const [showsAll, setShowsAll] = React.useState(false);
  const rest = smallest(holders);
  const restBytes = sum([...rest]);
  return (
    <div className="ipygpu-holders">
      <ul className={showsAll && rest.size > 0 ? 'ipygpu-scrolls' : undefined}>
        {holders
          .filter(holder => showsAll || !rest.has(holder))
          .map(holder => (
            <Row key={keyOf(holder)} holder={holder} context={context} />
          ))}
      </ul>
      {rest.size > 0 && (
        <button className="ipygpu-link" aria-expanded={showsAll} onClick={() => setShowsAll(!showsAll)}>
          {showsAll
            ? 'Show only the largest'
            : `Show ${rest.size} more${restBytes === null ? '' : `, with ${size(restBytes)}`}`}
        </button>
      )}
    </div>
  );
}

function Row({
  holder,
  context: { actions, colours, now }
}: {
  holder: Holder;
  context: RowContext;
}): React.ReactElement {
  const { name, notebook } = holder;
  const label = (
    <>
      <div>{name}</div>
      <div className="ipygpu-quiet">{activity(holder, now)}</div>
    </>
  );
  return (
    <li className="ipygpu-row">
      <span className="ipygpu-swatch" style={{ background: colours.of(holder) }} />
      {notebook ? (
        <button className="ipygpu-who" title={`Open ${notebook}`} onClick={() => actions.open(holder)}>
          {label}
        </button>
      ) : (
        <div className="ipygpu-who">{label}</div>
      )}
      <span className="ipygpu-figure">{size(holder.memory_used)}</span>
      {holder.kernel_id ? (
        <button
          className="ipygpu-end"
          title="Shut down kernel"
          aria-label={`Shut down the kernel of ${name}`}
          onClick={() => actions.shutDown(holder)}
        >
          <closeIcon.react tag={null} width="16px" />
        </button>
      ) : (
        <span className="ipygpu-end" />
      )}
    </li>
  );
}

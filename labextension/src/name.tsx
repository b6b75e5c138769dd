/** A name on one line. Where it does not fit, it gives up the parts that it shares with other names. */
import React from 'react';

const KEPT_BEFORE = 4;
const KEPT_AFTER = 8;
const SHORTEST_CUT = 4; // an ellipsis would save nothing on fewer characters
const WORD = /[\p{L}\p{N}]/u;

interface Part {
  text: string;
  isKept: boolean;
}

/** For each character, whether it is in a word at which the name first differs from one of the others. */
function distinguishing(letters: string[], others: string[]): boolean[] {
  const kept = letters.map(() => false);
  for (const other of others.map(name => [...name])) {
    const fork = letters.findIndex((letter, index) => letter !== other[index]);
    if (fork > 0) {
      let [start, end] = [fork, fork + 1];
      while (fork - start < KEPT_BEFORE && WORD.test(letters[start - 1] ?? '')) {
        start--;
      }
      while (end - fork < KEPT_AFTER && WORD.test(letters[end] ?? '')) {
        end++;
      }
      kept.fill(true, start, end);
    }
  }
  return kept;
}

function split(name: string, others: string[]): Part[] {
  const letters = [...name];
  const kept = distinguishing(letters, others);
  const starts = [...letters.keys()].filter(index => kept[index] !== kept[index - 1]);
  return starts.map((start, index) => {
    const text = letters.slice(start, starts[index + 1]).join('');
    return { text, isKept: !!kept[start] || text.length < SHORTEST_CUT };
  });
}

export function Name({ name, others }: { name: string; others: string[] }): React.ReactElement {
  return (
    <span className="ipygpu-name">
      {split(name, others).map(({ text, isKept }, index) => (
        <span key={index} className={isKept ? undefined : 'ipygpu-cut'}>
          {text}
        </span>
      ))}
    </span>
  );
}

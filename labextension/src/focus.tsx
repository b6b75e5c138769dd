import React from 'react';

interface Props {
  within: HTMLElement;
  children: React.ReactNode;
}

/** When an update removes the element that has the focus, this gives it to the nearest one left. It never takes it. */
export class KeepFocus extends React.Component<Props> {
  getSnapshotBeforeUpdate(): HTMLElement | null {
    const { within } = this.props;
    const focused = document.activeElement;
    return focused && within.contains(focused) ? (focused.closest('section') ?? within) : null;
  }

  componentDidUpdate(_props: Props, _state: unknown, section: HTMLElement | null): void {
    const { within } = this.props;
    if (section && !within.contains(document.activeElement)) {
      (section.isConnected ? section : within).focus({ preventScroll: true });
    }
  }

  render(): React.ReactNode {
    return this.props.children;
  }
}

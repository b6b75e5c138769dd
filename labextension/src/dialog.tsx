import { Dialog } from '@jupyterlab/apputils';
import React from 'react';

const DOUBLE_PRESS_MS = 400;

/**
 * A dialog that ignores the rest of the gesture that opened it.
 *
 * In a plain one, the second click of a double click lands on the backdrop or on a button, and a second Enter on the
 * default button. It would close before it could be read.
 */
export class SteadyDialog extends Dialog<unknown> {
  private openedAt = performance.now();
  private hasNewGesture = false;

  constructor(options: Partial<Dialog.IOptions<unknown>> & { title: string }) {
    super({ defaultButton: 0, ...options });
    this.addClass('ipygpu-dialog');
    this.node.setAttribute('aria-label', options.title);
  }

  handleEvent(event: Event): void {
    if (this.isLeftOver(event)) {
      event.preventDefault();
      event.stopPropagation();
    } else {
      this.hasNewGesture ||= event.type === 'mousedown' || event.type === 'keydown';
      super.handleEvent(event);
    }
  }

  private isLeftOver(event: Event): boolean {
    if (event instanceof KeyboardEvent && ['Enter', ' '].includes(event.key)) {
      return event.repeat || (!this.hasNewGesture && event.timeStamp - this.openedAt < DOUBLE_PRESS_MS);
    }
    return event instanceof MouseEvent && event.detail > 1 && !this.hasNewGesture;
  }
}

/** Shows a message. It is true if the user chose one of the `offers`. */
export async function tell(title: string, message: React.ReactNode, offers: Dialog.IButton[] = []): Promise<boolean> {
  const body = <div className="ipygpu-message">{message}</div>;
  const buttons = [Dialog.cancelButton({ label: 'Close' }), ...offers];
  return (await new SteadyDialog({ title, body, buttons }).launch()).button.accept;
}

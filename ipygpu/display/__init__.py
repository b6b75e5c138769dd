"""One page model, shown as HTML, text or Markdown."""

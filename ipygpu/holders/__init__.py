"""What holds memory inside this kernel."""

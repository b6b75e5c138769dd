"""What every framework's folder builds on: the interface of each capability, and the helpers that they share."""

"""The CSV log: writing samples to it, and reading it back as a report and a chart."""

"""The parts of a report page. They know nothing of commands and results."""

"""Results as lines for a person to read. These files import little, so that `--help` stays quick."""

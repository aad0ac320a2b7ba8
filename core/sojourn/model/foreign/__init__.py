"""Model files of other tools. A feature that a `Network` cannot express is refused by name, never dropped."""

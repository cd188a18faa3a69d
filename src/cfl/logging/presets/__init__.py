"""The exports of other tools, each as a small mapping onto the one importer."""

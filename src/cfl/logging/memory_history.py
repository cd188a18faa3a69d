"""What a served log's history says of its servers' memory."""

from cfl.logging.manifest import Manifest, model_changes


def remembered_client_column(manifest: Manifest) -> str | None:
    """Give the last `--memory-by`. A restart without it must not mix the clients."""
    return next((s["memory_by"] for s in reversed(manifest.history) if s.get("memory_by")), None)


def is_served_with_memory(manifest: Manifest) -> bool:
    """Say whether its latest server had `--memory`, whose entries are in no stored policy."""
    steps = model_changes(manifest)
    return bool(steps and steps[-1].get("memory"))

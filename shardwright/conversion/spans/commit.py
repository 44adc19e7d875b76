"""Swapping the manifest, which is how every command publishes."""

from shardwright import storage
from shardwright.conversion import status
from shardwright.conversion.increments.group_keys import KEYS
from shardwright.conversion.increments.ledger import Ledger
from shardwright.conversion.increments.source_lists import SOURCES
from shardwright.conversion.job import Job
from shardwright.conversion.plan import Base
from shardwright.conversion.spans.rivals import lost_error
from shardwright.dataset.manifest import FORMAT_VERSION, MANIFEST, Manifest, timestamp


def commit(job: Job, base: Base, draft: Manifest, ledger: Ledger, pruned: bytes = b"") -> Manifest:
    """Publishes the draft's schema and spans, and retires the base's other files."""
    old, names = base.manifest, {span.name for span in draft.spans}
    files = [SOURCES, *[KEYS] * bool(draft.schema_spec.get("group_by"))]
    ledger_name = ledger.updated(job.id, draft.spans, files, pruned)
    retired, kept_until = [], {}
    if old:
        present = set(storage.children(job.output)) if old.retired else ()
        retired = [name for name in old.retired if name in present]
        kept_until = {name: old.kept_until[name] for name in retired if name in old.kept_until}
        replaced = [span.name for span in old.spans if span.name not in names]
        if grace := job.options.keep_replaced:
            kept_until |= dict.fromkeys(replaced, timestamp(grace))
        retired += [*replaced, *filter(None, {old.ledger} - {ledger_name})]
    own = {
        "format_version": FORMAT_VERSION,
        "run_id": job.id,
        "last_span": max([old.last_span if old else 0, *(span.number for span in draft.spans)]),
        "retired": retired,
        "kept_until": kept_until,
        "ledger": ledger_name,
    }
    manifest = draft.model_copy(update=own).sealed()
    path = storage.join(job.output, MANIFEST)
    if storage.swap(path, base.manifest_bytes, manifest.to_bytes(indent=1)):
        return manifest
    if published := status.published(job):
        return published
    raise lost_error(job)

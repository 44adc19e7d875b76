"""The splits of a run, and the rule that gives each row one of them."""

from shardwright.conversion.job import Job
from shardwright.conversion.options import MAX_SPLITS
from shardwright.conversion.plan import SPLIT, Plan, SplitRule
from shardwright.errors import UsageError, count, some
from shardwright.schemas.features import Feature


def splits_of(job: Job, helpers: dict[str, Feature], draft: Plan) -> tuple[list[str], SplitRule]:
    options, survey = job.options, draft.survey
    rule: SplitRule = "one"
    splits = ["train"]
    if options.split:
        kept = _beside_folds(job, draft) if options.folds else []
        if len(survey.splits) > 1 and not kept:
            option = "--folds" if options.folds else "--split"
            raise UsageError(
                f"the source already has the splits {some(survey.splits)}, which {option} "
                f"would mix.\nLeave {option} out, or give only the folder of the split to divide."
            )
        splits = [*options.split, *kept]
        rule = "strata" if options.stratify else "ratio" if options.shares else "range"
    elif named := helpers.get(SPLIT):
        splits, rule = (
            list(dict.fromkeys(filter(None, map(split_name, named.class_names or ())))),
            "column",
        )
        if not 0 < len(splits) <= MAX_SPLITS:
            raise UsageError(
                f"--split-by {named.source} has {count(len(splits), 'value')} that could name "
                "a split, "
                f"and the limit is 1 to {MAX_SPLITS}.\n"
                "To divide its values between splits, add --split train=0.8,test=0.2."
            )
    elif survey.splits:
        splits, rule = list(survey.splits), "source"
    return splits, rule


def _beside_folds(job: Job, draft: Plan) -> list[str]:
    """The source's splits that stay as they are while its training set is divided."""
    found, folds = draft.survey.splits, job.options.split or {}
    kept = [name for name in found if name not in ("train", "training")]
    kept = kept if len(kept) == len(found) - 1 and folds.keys().isdisjoint(kept) else []
    published = draft.base.manifest.splits if draft.base.manifest else []
    if job.options.incremental and (others := [n for n in (*kept, *published) if n not in folds]):
        raise UsageError(
            f"--incremental cannot add to folds that lie beside the split {others[0]!r}.\n"
            "Convert the training files alone, and the others into a folder of their own."
        )
    if len(folds) + len(kept) > MAX_SPLITS:
        raise UsageError(f"there would be more than {MAX_SPLITS} splits. Ask for fewer --folds.")
    return kept


def split_name(value: str) -> str | None:
    """A column's value as the start of a file name, if it can be one."""
    name = value.strip().lower().replace("-", "_").replace(" ", "_")
    return name if name.replace("_", "").isalnum() and len(name) <= 64 else None

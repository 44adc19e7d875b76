"""The stages of a conversion, as the transforms that show in a runner's console."""

import dataclasses
import functools
from typing import Any

import apache_beam as beam

from shardwright.conversion import (
    attempts,
    convert_task,
    describe_units,
    infer_schema,
    list_files,
    order_units,
    publish,
    reorder,
    totals,
    verify_shards,
)
from shardwright.conversion.job import Job
from shardwright.conversion.mapping import map_task, plans
from shardwright.transforms.steps import (
    Conclude,
    Expand,
    ForEach,
    ForEachPage,
    Merge,
    Once,
    Step,
    WithRanges,
)


@dataclasses.dataclass(eq=False)
class ListFiles(Step):
    """Gives the units of the source, in stashed chunks."""

    lanes: int = 1

    def expand(self, pipeline: beam.pvalue.PBegin) -> beam.PCollection:
        job = self.job
        if job.on_one_machine:
            return pipeline | "List" >> Once(lambda: [attempts.begin(job)])
        divide = functools.partial(attempts.begin, job, list_files.divide_walk)
        return (
            pipeline
            | "List" >> Once(divide, self.lanes)
            | "Walk" >> ForEach(job, list_files.walk)
            | "Choose the format" >> Merge(job, list_files.merge, list_files.choose_format)
            | "Count folders" >> ForEach(job, list_files.count)
            | "Judge folders" >> Merge(job, list_files.merge, list_files.judge_folders)
            | "Select" >> Merge(job, list_files.select, order_units.number_units)
            | "Order" >> Expand(job, order_units.order)
        )


class InferSchema(Step):
    """Makes the plan, and gives its pages of tasks."""

    def expand(self, chunks: beam.PCollection) -> beam.PCollection:
        job = self.job.before_map
        draft = plans.draft_inputs if job.code else infer_schema.draft_plan
        settle = plans.settle_inputs if job.code else infer_schema.settle_plan
        pages = (
            chunks
            | "Describe files"
            >> WithRanges(
                job, describe_units.ranges_in, describe_units.examine_range, describe_units.describe
            )
            | "Draft the plan" >> Merge(self.job, _described, draft)
            | "Divide into tasks" >> Expand(job, infer_schema.divide_into_tasks)
            | "Discover values" >> ForEach(job, infer_schema.discover)
            | "Settle the plan" >> Merge(self.job, infer_schema.stash_discovered, settle)
        )
        return pages | MapRecords(self.job) if job.code else pages


class MapRecords(Step):
    """Puts the rows through the user's function, and makes the plan of what that gives."""

    def expand(self, pages: beam.PCollection) -> beam.PCollection:
        job = self.job
        return (
            pages
            | "Hand out tasks" >> Expand(job, plans.tasks_of)
            | "Apply the function" >> ForEach(job, map_task.map_task)
            | "Draft the plan" >> Merge(job, plans.add_up_mapped, plans.draft_outputs)
            | "Hand out outputs" >> Expand(job, plans.tasks_to_see)
            | "Discover values" >> ForEach(job, plans.discover)
            | "Settle the plan" >> Merge(job, infer_schema.stash_discovered, plans.settle_outputs)
        )


class ConvertTasks(Step):
    """Reads, checks, encodes and writes each task, and gives pages of their receipts."""

    def expand(self, pages: beam.PCollection) -> beam.PCollection:
        job = self.job
        return (
            pages
            | "Hand out tasks" >> Expand(job, convert_task.tasks_of)
            | "Check and encode" >> ForEach(job, convert_task.convert_task)
            | "Add up" >> Merge(job, totals.add_up_converted, totals.total_converted)
        )


class Stratify(Step):
    """Gives each split its exact share of each label."""

    def expand(self, pages: beam.PCollection) -> beam.PCollection:
        job = self.job
        return (
            pages
            | "Deal quotas" >> Expand(job, reorder.deal_quotas)
            | "Assign splits" >> ForEach(job, reorder.stratify)
            | "Add up" >> Merge(job, totals.add_up_reordered, totals.total_reordered)
        )


class Reorder(Step):
    """Shuffles or groups the spilled rows. The addresses of their blocks stay keyed by bucket."""

    def expand(self, pages: beam.PCollection) -> beam.PCollection:
        job = self.job
        buckets = pages | "Key by bucket" >> Expand(job, reorder.key_by_bucket)
        for done in range(reorder.REFINING_PASSES):
            left = reorder.REFINING_PASSES - done
            measure = functools.partial(reorder.plan_division, passes_left=left)
            buckets |= f"Measure buckets {done + 1}" >> ForEachPage(job, measure)
            buckets |= f"Divide buckets {done + 1}" >> Expand(job, reorder.divide)
        return (
            buckets
            | "Sort and encode" >> ForEachPage(job, reorder.order)
            | "Add up" >> Merge(job, totals.add_up_reordered, totals.total_reordered)
        )


class VerifyShards(Step):
    """Joins parts into shards, and has TensorFlow prove each."""

    def expand(self, pages: beam.PCollection) -> beam.PCollection:
        return (
            pages
            | "Pack shards" >> Expand(self.job, verify_shards.pack_shards)
            | "Join and prove" >> ForEach(self.job, verify_shards.join_and_prove)
        )


class Publish(Step):
    """Swaps the manifest, and gives one `Result`."""

    def expand(self, shards: beam.PCollection) -> beam.PCollection:
        return (
            shards | "Commit" >> Merge(self.job, publish.list_shards, _commit) | Conclude(self.job)
        )


def convert_files(files: beam.PCollection, job: Job) -> beam.PCollection:
    pages = files | InferSchema(job) | ConvertTasks(job)
    if job.options.stratify:
        pages |= Stratify(job)
    if job.options.shuffle or job.group_by:
        pages |= ("Group" if job.group_by else "Shuffle") >> Reorder(job)
    if (job.options.window or job.declared.window) and job.options.shuffle is not False:
        # Does nothing unless the plan shuffles, which a source may ask for by default.
        pages |= "Shuffle windows" >> Reorder(job)
    return pages | VerifyShards(job) | Publish(job)


def _described(job: Job, context: Any, page: int, values: list[Any]) -> Any:
    return describe_units.merge_described(values)


def _commit(job: Job, context: Any, pages: list[Any]) -> Any:
    return attempts.publishing(publish.publish, job, context, pages)

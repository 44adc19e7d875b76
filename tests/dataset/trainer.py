"""One worker of a MultiWorkerMirroredStrategy. Run as `trainer.py READER`, with TF_CONFIG set."""

import json
import os
import runpy
import sys

import psutil
import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()
load = runpy.run_path(sys.argv[1])["load"]
with strategy.scope():
    weight = tf.Variable(0.0, aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA)


@tf.function(autograph=False, reduce_retracing=True)
def step(batch):
    def learn(ids, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum((weight - y) ** 2) / 200
        replicas = tf.distribute.get_replica_context()
        weight.assign_sub(0.25 * replicas.all_reduce("sum", tape.gradient(loss, weight)))
        return ids

    return strategy.run(learn, batch)


def epoch(dataset):
    before = psutil.Process().io_counters().read_chars
    ids = [int(one) for batch in dataset for one in step(batch).numpy()]
    return {"ids": ids, "bytes": psutil.Process().io_counters().read_chars - before}


def as_keras_2_fits(dataset):
    batches = iter(strategy.experimental_distribute_dataset(dataset))
    return (next(batches) for _ in range(len(dataset)))


def own_share(context):
    return load("train", 100, "id", True, label="y", input_context=context)


epochs = {
    "context": epoch(strategy.distribute_datasets_from_function(own_share)),
    "shuffled": epoch(
        strategy.experimental_distribute_dataset(load("train", 200, "id", True, label="y"))
    ),
    "in order": epoch(as_keras_2_fits(load("train", 300, "id", label="y"))),
}
print(json.dumps({"weight": float(weight.numpy()), "epochs": epochs}), flush=True)
# Both must be done before either's server goes away.
sys.stdin.read()
os._exit(0)

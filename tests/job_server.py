"""Beam's portable job server, in a process of its own. It prints its port, and ends with stdin."""

import sys

import grpc
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.runners.portability.local_job_service import BeamJob, LocalJobServicer


class LoopbackJobServicer(LocalJobServicer):
    def get_service_address(self):
        return "127.0.0.1"


class ParallelJob(BeamJob):
    """Beam's own ignores --direct_num_workers, and starts a single harness."""

    def _invoke_runner(self):
        runner, options = FnApiRunner(provision_info=self._provision_info), self.pipeline_options()
        runner._num_workers = int(options.get_all_options()["direct_num_workers"])
        return runner.run_via_runner_api(self._pipeline_proto, options)


def loopback_server(*arguments, create=grpc.server, **options):
    """Beam asks for every interface for its control, data, state and logging servers."""
    server = create(*arguments, **options)
    bind = server.add_insecure_port
    server.add_insecure_port = lambda address: bind(f"127.0.0.1:{address.rpartition(':')[2]}")
    return server


if __name__ == "__main__":
    grpc.server = loopback_server
    servicer = LoopbackJobServicer(sys.argv[1], ParallelJob)
    print(servicer.start_grpc_server(), flush=True)
    sys.stdin.read()

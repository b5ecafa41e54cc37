"""Every way to run a whole suite on supervised workers, for the tests that all must pass.

An executor takes the project, options for `shardctl run` and arguments for pytest, and returns the
finished command that printed the run's verdict as JSON. The timings are in the store afterwards.
"""

import pytest


def one_worker(project, options, arguments):
    return project.shardctl("run", *options, "--format=json", "--", *arguments, code=None)


def pool(project, options, arguments):
    return one_worker(project, ["-j", "2", *options], arguments)


def static_shards(project, options, arguments):
    shards = project.run_shards(2, *options, "--", *arguments, code=None)
    merged = project.shardctl("merge", "--format=json", code=None)
    merged.err += "".join(shard.text for shard in shards)
    return merged


def xdist(project, options, arguments):
    if options:
        pytest.skip("pytest has no such option of shardctl run's")
    loading = [] if "xdist.plugin" in project.plugins else ["-p", "xdist"]
    done = project.pytest(*loading, "-n", 2, "--shardctl", *arguments, code=None)
    merged = project.shardctl("merge", "--no-update", "--format=json", code=None)
    assert (done.code == 0) == (merged.code == 0), done.text
    merged.err += done.text
    return merged


def fleet(project, options, arguments):
    # Imported here, since scripts/gpu-check loads this module on machines without the redis extra.
    from support.redis_server import RedisServer

    with RedisServer() as server:
        workers = [project.start("shardctl", "worker", "--redis", server.url) for _ in range(2)]
        try:
            server.wait_for_workers(2)
            return one_worker(project, ["--redis", server.url, *options], arguments)
        finally:
            for worker in workers:
                worker.terminate()
            for worker in workers:
                worker.communicate()


EXECUTORS = {
    "one worker": one_worker,
    "pool": pool,
    "static shards": static_shards,
    "xdist": xdist,
    "fleet": fleet,
}


@pytest.fixture(params=list(EXECUTORS))
def execute(request, project):
    """Run the project's suite, check the exit code, and return the verdict on it.

    What pytest has printed is under "said".
    """

    def run(*options, arguments=(), code=0):
        done = EXECUTORS[request.param](project, list(options), list(arguments))
        assert done.code == code, done.text
        (suite,) = done.json["suites"]
        return {**suite, "said": done.err}

    run.name = request.param
    return run

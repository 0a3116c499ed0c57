"""Running a command through Ray Jobs, so that the submitting machine can disconnect."""

import shlex
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ray.job_submission import JobSubmissionClient

from reidsearch.errors import UserError


@contextmanager
def _open_client(address: str) -> Iterator[JobSubmissionClient]:
    """Yield a client for `address`, and convert the errors of the block to UserError."""
    try:
        yield JobSubmissionClient(address)
    except UserError:
        raise
    except Exception as error:  # Ray's client raises many types
        raise UserError(f"Ray Jobs at {address}: {str(error).splitlines()[0]}") from None


def submit_job(address: str, arguments: list[str], secrets: dict[str, str], files: dict[Path, Path]) -> str:
    """Run `reidsearch ARGUMENTS` on the head node, and return the job's address.

    Parameters
    ----------
    address
        The URL of the Ray Jobs server.
    arguments
        The command line, without the program name.
    secrets
        Environment variables for the job. They are not passed as arguments, since its command line is logged.
    files
        The local file to upload for each relative path in the job's working directory.
    """
    with tempfile.TemporaryDirectory() as upload_directory, _open_client(address) as client:
        for upload_path, file in files.items():
            Path(upload_directory, upload_path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, Path(upload_directory, upload_path))
        runtime_env = {"env_vars": secrets} | ({"working_dir": upload_directory} if files else {})
        job_id = client.submit_job(
            entrypoint=shlex.join(["python", "-m", "reidsearch", *arguments]), runtime_env=runtime_env
        )
    return f"{address.rstrip('/')}/{job_id}"


def stream_job_logs(job_address: str, follow: bool) -> Iterator[str]:
    """Yield the output of the job at `job_address`, and then a line with its state.

    With `follow`, keep yielding until the job ends. Raise UserError if it has failed.
    """
    address, _, job_id = job_address.rpartition("/")
    with _open_client(address) as client:
        offset = 0
        while True:
            state, log = client.get_job_status(job_id), client.get_job_logs(job_id)
            yield log[offset:]
            offset = len(log)
            if state.is_terminal() or not follow:
                break
            time.sleep(2)
    if state == "FAILED":
        raise UserError("The job failed. The cause is at the end of its output.")
    yield f"Job state: {state.value.lower()}.\n"

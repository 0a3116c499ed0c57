"""The environment variables of a local Ray's processes. Ray reads some of them on import."""

import os
import secrets

_AUTH_TOKEN = secrets.token_hex(32)


def get_ray_environment() -> dict[str, str]:
    """Return the variables that enable token authentication and disable external access and usage statistics."""
    return {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN", _AUTH_TOKEN),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled",
        "RAY_worker_niceness": "0",  # at Ray's default of 15, any other busy process preempts a trial
    }

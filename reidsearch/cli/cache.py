"""The `cache` command."""

from typing import Literal

from reidsearch.cli.output import print_table


def manage_cache(action: Literal["show", "clear"] = "show", /) -> None:
    """Show the cache of decoded images, weights and galleries, or clear it.

    Parameters
    ----------
    action
        With clear, remove every entry that no running command is using.
    """
    from reidsearch import api
    from reidsearch.utils.files import format_bytes

    state = api.cache(clear=action == "clear")
    print(f"{state['folder']} holds {format_bytes(state['size'])}, and its limit is {format_bytes(state['limit'])}.")
    if kinds := sorted(state["kinds"].items(), key=lambda item: -item[1]["size"]):
        rows = [[kind, f"{usage['entries']:,}", format_bytes(usage["size"])] for kind, usage in kinds]
        print_table(["kind", "entries", "size"], rows, numeric=["entries", "size"])
        if action == "clear":
            print("These entries are in use, and were not removed.")
    print("REIDSEARCH_CACHE sets the directory, and REIDSEARCH_CACHE_LIMIT the size limit.")

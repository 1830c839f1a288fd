"""Whether the Hugging Face hub answers, and why a download from it failed."""

import errno
from pathlib import Path

from runner.core.errors import UserError

TIMEOUT_SECONDS = 10


def is_reachable(repo_id: str, repo_type: str) -> bool:
    """Whether the hub answers in time. Its clients would wait for minutes on a dead network."""
    import httpx
    from huggingface_hub import HfApi
    from huggingface_hub.errors import HfHubHTTPError, HFValidationError, OfflineModeIsEnabled

    try:
        HfApi().repo_info(repo_id, repo_type=repo_type, timeout=TIMEOUT_SECONDS)
    except (httpx.TransportError, OfflineModeIsEnabled):
        return False
    except (HfHubHTTPError, HFValidationError):
        pass  # the download says what is wrong
    return True


def current_commit(repo_id: str, revision: str | None, repo_type: str) -> str | None:
    """Returns the hub's commit, or offline that of the cached copy, or else None."""
    import httpx
    from huggingface_hub import HfApi

    try:
        return (
            HfApi()
            .repo_info(repo_id, revision=revision, repo_type=repo_type, timeout=TIMEOUT_SECONDS)
            .sha
        )
    except (httpx.HTTPError, OSError, ValueError):
        folder = cached_folder(repo_id, revision, repo_type)
        return folder.name if folder else None


def cached_folder(repo_id: str, revision: str | None, repo_type: str = "model") -> Path | None:
    """Returns the snapshot in the hub's local cache, which is named after its commit."""
    from huggingface_hub import snapshot_download

    try:
        return Path(
            snapshot_download(
                repo_id, repo_type=repo_type, revision=revision, local_files_only=True
            )
        )
    except (OSError, ValueError):
        return None


def explain_failure(error: Exception, what: str, local_setting: str) -> UserError:
    causes: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in causes:
        causes.append(cause)
        cause = cause.__cause__ or cause.__context__
    kinds = {kind.__name__ for cause in causes for kind in type(cause).__mro__}
    codes = {getattr(getattr(cause, "response", None), "status_code", None) for cause in causes}

    if any(getattr(cause, "errno", None) == errno.ENOSPC for cause in causes):
        reason = "the disk is full. Free some space, or point HF_HOME elsewhere"
    elif "GatedRepoError" in kinds:
        reason = "it is gated. Ask for access on its page, then run `hf auth login`"
    elif "RevisionNotFoundError" in kinds:
        reason = "it has no such revision"
    elif kinds & {"DatasetNotFoundError", "HFValidationError"} or codes & {401, 403, 404}:
        reason = (
            "the hub does not have it, or denies access. Check the spelling, and run "
            "`hf auth login` if it is private"
        )
    elif kinds & {"ConnectionError", "TransportError", "LocalEntryNotFoundError"}:
        reason = "the hub cannot be reached, and there is no cached copy"
    elif "scripts are no longer supported" in str(error):
        reason = (
            "it is made by a script, which is never run. If it has a revision in Parquet, give "
            "that as data.revision"
        )
    else:
        # `datasets` wraps the cause in an error that says only that there was one.
        texts = dict.fromkeys(str(one).strip()[:300].rstrip(".") for one in (error, causes[-1]))
        reason = ": ".join(texts)
    return UserError(f"Cannot load {what}: {reason}. To use a local copy, say {local_setting}.")

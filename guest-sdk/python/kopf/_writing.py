"""Hands what a call has changed to the host."""

from kopje._errors import ApiError
from kopje._json import read, write

from ._causes import AdmissionCause, Cause
from ._patches import as_merge_patch
from ._resources import host_name

_MOST_CONFLICTS = 10


def _write_with_functions(cause: Cause) -> None:
    """The functions must see the newest state, so they run again on each conflict."""
    resource = cause.resource
    parts = [None, "status"] if "status" in resource.subresources else [None]
    objects = cause.cx.api(host_name(resource))
    body = read(cause.call.object())
    changes, conflicts = as_merge_patch(cause.patch, body), 0
    while parts:
        part = parts[0]
        is_split = "status" in resource.subresources
        own = {key: value for key, value in changes.items() if not is_split or (key == "status") == (part == "status")}
        try:
            if own:
                own["metadata"] = own.get("metadata", {}) | {"resourceVersion": body["metadata"]["resourceVersion"]}
                body = cause.cx.api(host_name(resource), subresource=part).patch(cause.name, own)
            parts.pop(0)
        except ApiError as error:
            conflicts += 1
            if error.code not in (404, 409) or conflicts == _MOST_CONFLICTS:
                raise
            body = objects.find(cause.name)
            if body is None or body["metadata"]["uid"] != cause.uid:
                return
            changes = as_merge_patch(cause.patch, body)


def hand_over(cause: Cause) -> None:
    if "cx" in vars(cause):
        cause.cx._hand_over()
    if cause.patch.fns and isinstance(cause, AdmissionCause):
        cause.call.patch(write(as_merge_patch(cause.patch, read(cause.call.object()))))
    elif cause.patch.fns:
        _write_with_functions(cause)
    elif cause.patch:
        cause.call.patch(write(cause.patch))

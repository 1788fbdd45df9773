"""The errors that a client can be sent."""

from pygls.exceptions import JsonRpcContentModified, JsonRpcException, JsonRpcInvalidParams


def failed(message: str) -> JsonRpcException:
    """LSP's RequestFailed: the request was well formed, and could not be done."""
    return JsonRpcException(message, -32803)


def invalid(message: str) -> JsonRpcException:
    return JsonRpcInvalidParams(message)


def outdated(message: str) -> JsonRpcException:
    return JsonRpcContentModified(message)

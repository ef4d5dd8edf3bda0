"""Which user is at the other end of a connection, according to the kernel or to MUNGE."""

import asyncio
import ipaddress
import os
import re
import socket
import struct
from typing import Any, NamedTuple

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, _TCP_LISTEN = 4, 20, 1, 10
_ANY = 2**32 - 1
# A netlink header, and then inet_diag_req_v2 or inet_diag_msg, from <linux/inet_diag.h>.
_DIAG_REQUEST, _DIAG_REPLY = struct.Struct("=IHH8x BB2xI 36s 4xII"), struct.Struct("=4xH10x xB2x 48x 12xII")
_MUNGE_SECONDS = 5


class Peer(NamedTuple):
    uid: int | None = None  # None for a client on another machine, and for one that has gone
    address: str | None = None  # None on the Unix socket


def peer_of(connection: socket.socket | None) -> Peer:
    if connection is None:
        return Peer()
    try:
        if connection.family != socket.AF_UNIX:
            client = connection.getpeername()
            return Peer(_tcp_owner(client, connection.getsockname()), client[0])
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
        return Peer(struct.unpack("iII", credentials)[1])
    except OSError:
        return Peer()


def is_own_or_root(uid: int | None) -> bool:
    return uid in (0, os.geteuid())


def _tcp_owner(client: Any, server: Any) -> int | None:
    """Asks the kernel's table for the client's end of this one connection."""
    ours, theirs = (ipaddress.ip_address(end[0]).packed for end in (server, client))
    family = socket.AF_INET if len(ours) == 4 else socket.AF_INET6
    ends = struct.pack("!HH16s16s", client[1], server[1], theirs, ours)
    header = (_DIAG_REQUEST.size, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST)
    with socket.socket(
        socket.AF_NETLINK, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK, _NETLINK_SOCK_DIAG
    ) as table:
        table.send(_DIAG_REQUEST.pack(*header, family, socket.IPPROTO_TCP, _ANY, ends, _ANY, _ANY))
        kind, state, uid, inode = _DIAG_REPLY.unpack_from(table.recv(4096).ljust(_DIAG_REPLY.size, b"\0"))
    # Two replies would be mistaken for root. A socket that its client has closed has uid 0 and inode 0. And
    # for a client on another machine, the kernel gives whatever listens here on that client's port, such as
    # sshd.
    return int(uid) if kind == _SOCK_DIAG_BY_FAMILY and inode and state != _TCP_LISTEN else None


async def munge_uid(credential: str, payload: bytes, munge_socket: str | None) -> int:
    """The maker of a credential. Raises ValueError unless it was made for this daemon and this payload."""
    options = [f"--socket={munge_socket}"] if munge_socket else []
    pipe = asyncio.subprocess.PIPE
    try:
        unmunge = await asyncio.create_subprocess_exec(
            "unmunge", *options, stdin=pipe, stdout=pipe, stderr=pipe
        )
    except OSError as error:
        raise ValueError(f"cannot run unmunge: {error.strerror}") from None
    try:
        async with asyncio.timeout(_MUNGE_SECONDS):
            output, complaint = await unmunge.communicate(credential.encode(errors="replace"))
    except TimeoutError:
        raise ValueError("unmunge does not answer") from None
    finally:
        if unmunge.returncode is None:
            unmunge.kill()
    if unmunge.returncode:
        raise ValueError(complaint.decode(errors="replace").strip() or "unmunge refused it")
    metadata, _, content = output.partition(b"\n\n")
    uids = dict(re.findall(rb"(?m)^(UID|UID_RESTRICTION): .*\((\d+)\)$", metadata))
    if content != payload or int(uids.get(b"UID_RESTRICTION", -1)) != os.geteuid():
        raise ValueError("it was not made for this request and this daemon's user")
    return int(uids[b"UID"])

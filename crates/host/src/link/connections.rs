//! Resetting the TCP connections of an address that is about to leave this host.

use std::{io, net::SocketAddr};

use netlink_packet_sock_diag::{
    SockDiagMessage,
    constants::{AF_INET, AF_INET6, IPPROTO_TCP, SOCK_DESTROY, SOCK_DIAG_BY_FAMILY},
    inet::{ExtensionFlags, InetRequest, SocketId, StateFlags},
};
use rtnetlink::{
    packet_core::{NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload},
    sys::{Socket, protocols::NETLINK_SOCK_DIAG},
};

/// Resets the connections that `server` has accepted. It fails on a kernel without `CONFIG_INET_DIAG_DESTROY`.
pub fn reset_connections(server: SocketAddr) -> io::Result<()> {
    let mut outcome = Ok(());
    // A dual-stack listener has its IPv4 connections among those of IPv6.
    for (family, any) in [(AF_INET, SocketId::new_v4()), (AF_INET6, SocketId::new_v6())] {
        let socket = Socket::new(NETLINK_SOCK_DIAG)?;
        send(&socket, SOCK_DIAG_BY_FAMILY, NLM_F_DUMP, family, SocketId { source_port: server.port(), ..any })?;
        for connection in receive_all(&socket)? {
            if connection.source_address.to_canonical() == server.ip() {
                // If the connection has ended meanwhile, the cookie in its id keeps the listener from being closed.
                send(&socket, SOCK_DESTROY, NLM_F_ACK, family, connection)?;
                match receive_all(&socket) {
                    Err(error) if !has_ended(&error) => outcome = Err(error),
                    _ => {}
                }
            }
        }
    }
    outcome
}

fn has_ended(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::StaleNetworkFileHandle)
}

fn send(socket: &Socket, kind: u16, flags: u16, family: u8, socket_id: SocketId) -> io::Result<()> {
    let (extensions, states) = (ExtensionFlags::empty(), StateFlags::ESTABLISHED);
    let request = InetRequest { family, protocol: IPPROTO_TCP, extensions, states, socket_id };
    let mut message = NetlinkMessage::from(SockDiagMessage::InetRequest(request));
    message.finalize();
    (message.header.message_type, message.header.flags) = (kind, NLM_F_REQUEST | flags);
    let mut bytes = vec![0; message.buffer_len()];
    message.serialize(&mut bytes);
    socket.send(&bytes, 0).map(drop)
}

fn receive_all(socket: &Socket) -> io::Result<Vec<SocketId>> {
    let mut found = Vec::new();
    loop {
        let (bytes, _) = socket.recv_from_full()?;
        let mut rest = bytes.as_slice();
        while !rest.is_empty() {
            let message = NetlinkMessage::deserialize(rest).map_err(io::Error::other)?;
            rest = rest.get(message.header.length as usize..).unwrap_or_default();
            match message.payload {
                NetlinkPayload::InnerMessage(SockDiagMessage::InetResponse(it)) => found.push(it.header.socket_id),
                NetlinkPayload::Error(error) if error.code.is_some() => return Err(error.to_io()),
                _ => return Ok(found),
            }
        }
    }
}

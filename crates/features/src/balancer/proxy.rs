//! Passing bytes between a client on loopback and an API server. The proxy does not terminate TLS.

use std::{io, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::{
    io::AsyncWriteExt,
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::watch::{Receiver, Sender},
    time::{sleep, timeout},
};

use super::choice::Table;

/// How long a client waits for a server that has answered its probe, and the delay before the next server is dialled.
const HEAD_START: Duration = Duration::from_secs(1);
/// How long every server may be closed before clients are refused.
const HOLD: Duration = Duration::from_secs(3);
const CHUNK: usize = 32 << 10;

/// Serves each client from the best server in `table`. Ends only if it cannot listen.
///
/// The port is closed while there is no server. A kubelet repeats a request ten times if its connection is accepted
/// and then closed, and after a boot it mounts no volume meanwhile, not even those of the API server.
pub async fn serve(address: &str, table: &Sender<Table>) -> io::Error {
    let mut changes = table.subscribe();
    loop {
        if let Err(error) = changes.wait_for(Table::has_server).await {
            return io::Error::other(error);
        }
        let listener = match TcpListener::bind(address).await {
            Ok(listener) => listener,
            Err(error) => return error,
        };
        tokio::select! {
            () = accept(listener, table.clone()) => {}
            () = outage(&mut changes) => tracing::warn!("no API server can be used: refusing connections"),
        }
    }
}

async fn outage(table: &mut Receiver<Table>) {
    while table.wait_for(|table| !table.has_server()).await.is_ok()
        && timeout(HOLD, table.wait_for(Table::has_server)).await.is_ok()
    {}
}

async fn accept(listener: TcpListener, table: Sender<Table>) {
    loop {
        match listener.accept().await {
            Ok((client, _)) => drop(tokio::spawn(relay(client, table.clone()))),
            Err(error) => {
                tracing::warn!("could not accept a connection: {error}");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn relay(mut client: TcpStream, table: Sender<Table>) -> Option<()> {
    let mut changes = table.subscribe();
    timeout(HEAD_START, changes.wait_for(Table::has_answer)).await.ok();
    let candidates = changes.borrow().candidates();
    let (address, mut server) = connect(candidates).await?;
    client.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    count(&table, &address, 1);
    tokio::select! {
        _ = futures::future::try_join(pass(from_client, to_server), pass(from_server, to_client)) => {}
        _ = changes.wait_for(|table| table.should_leave(&address)) => {}
    }
    count(&table, &address, -1);
    Some(())
}

/// The first of `candidates` that takes a connection. A slow attempt goes on while the next ones start.
async fn connect(candidates: Vec<String>) -> Option<(String, TcpStream)> {
    let (mut waiting, mut attempts) = (candidates.into_iter(), FuturesUnordered::new());
    let attempt = async |address: String| TcpStream::connect(&address).await.map(|stream| (address, stream));
    loop {
        attempts.extend(waiting.next().map(attempt));
        if let Ok(ended) = timeout(HEAD_START, attempts.next()).await
            && let Ok(connected) = ended?
        {
            return Some(connected);
        }
    }
}

/// A change of the table wakes every connection, so it is announced only when the server comes into use or goes out.
fn count(table: &Sender<Table>, address: &str, change: isize) {
    table.send_if_modified(|table| {
        table.servers.get_mut(address).is_some_and(|server| {
            let was_unused = server.connections == 0;
            server.connections = server.connections.saturating_add_signed(change);
            was_unused || server.connections == 0
        })
    });
}

/// Copies to the end. It has a buffer only while bytes are on their way, since most connections are silent watches.
async fn pass(from: ReadHalf<'_>, mut to: WriteHalf<'_>) -> io::Result<()> {
    loop {
        from.readable().await?;
        let mut chunk = Vec::with_capacity(CHUNK);
        match from.try_read_buf(&mut chunk) {
            Ok(0) => return to.shutdown().await,
            Ok(_) => to.write_all(&chunk).await?,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        sync::watch,
    };

    use super::*;
    use crate::balancer::choice::{Health, Role, Server};

    /// Members in this order of preference, all in one state.
    fn members(addresses: &[String], health: Health) -> Sender<Table> {
        let servers = addresses.iter().cloned().zip((0..).map(|rank| Server::new(Role::Member, rank))).collect();
        let mut table = Table { servers, ..Table::default() };
        for address in addresses {
            table.record(address, health);
        }
        watch::Sender::new(table)
    }

    /// A server that greets with one byte and then keeps the connection open.
    async fn greeter(greeting: u8) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        tokio::spawn(async move {
            let mut open = Vec::new();
            loop {
                let (mut stream, _) = listener.accept().await.unwrap();
                stream.write_u8(greeting).await.unwrap();
                open.push(stream);
            }
        });
        address
    }

    #[tokio::test]
    async fn more_than_the_sockets_hold_arrives_whole_and_a_half_closed_client_gets_its_answer() {
        let (front, back) =
            (TcpListener::bind("127.0.0.1:0").await.unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let table = members(&[back.local_addr().unwrap().to_string()], Health::Ready);
        let mut client = TcpStream::connect(front.local_addr().unwrap()).await.unwrap();
        tokio::spawn(accept(front, table));
        tokio::spawn(async move {
            let (mut stream, mut all) = (back.accept().await.unwrap().0, Vec::new());
            stream.read_to_end(&mut all).await.unwrap();
            stream.write_all(&all).await.unwrap();
        });
        let (sent, mut received) = ((0..251).collect::<Vec<u8>>().repeat(100_000), Vec::new());
        client.write_all(&sent).await.unwrap();
        client.shutdown().await.unwrap();
        client.read_to_end(&mut received).await.unwrap();
        assert!(received == sent);
    }

    #[tokio::test]
    async fn a_client_is_passed_on_though_no_probe_has_been_answered() {
        let front = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let table = members(&[greeter(b'a').await], Health::Silent);
        let mut client = TcpStream::connect(front.local_addr().unwrap()).await.unwrap();
        tokio::spawn(accept(front, table.clone()));
        assert_eq!(client.read_u8().await.unwrap(), b'a');
        assert!(table.borrow().servers.values().all(|server| server.connections == 1));
    }

    #[tokio::test]
    async fn passes_over_a_closed_port_leaves_a_dead_server_and_refuses_when_none_is_left() {
        // Bound but not listening, so that no other test can take the port.
        let closed = tokio::net::TcpSocket::new_v4().unwrap();
        closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let addresses = [closed.local_addr().unwrap().to_string(), greeter(b'a').await, greeter(b'b').await];
        let table = members(&addresses, Health::Ready);
        // A port that only the balancer can listen on, since this socket never does.
        let reserved = tokio::net::TcpSocket::new_v4().unwrap();
        reserved.set_reuseaddr(true).and(reserved.bind("127.0.0.1:0".parse().unwrap())).unwrap();
        let balancer = reserved.local_addr().unwrap();
        let set = |index: usize, health| {
            for _ in 0..3 {
                table.send_if_modified(|table| table.record(&addresses[index], health));
            }
        };
        let connect = async || {
            let retry = async || TcpStream::connect(balancer).await;
            cluster::Deadline::after(Duration::from_secs(10)).retry(retry, |_| true).await.unwrap()
        };
        let story = async {
            let mut client = connect().await;
            assert_eq!(client.read_u8().await.unwrap(), b'a');
            set(1, Health::Closed);
            assert!(client.read_u8().await.is_err(), "the connection stayed open");
            assert_eq!(connect().await.read_u8().await.unwrap(), b'b');

            set(0, Health::Closed);
            set(2, Health::Closed);
            sleep(HOLD + Duration::from_secs(1)).await;
            assert_eq!(TcpStream::connect(balancer).await.unwrap_err().kind(), io::ErrorKind::ConnectionRefused);
            set(1, Health::Ready);
            assert_eq!(connect().await.read_u8().await.unwrap(), b'a');
        };
        let address = balancer.to_string();
        tokio::select! {
            biased;
            error = serve(&address, &table) => panic!("{error}"),
            () = story => {}
        }
    }
}

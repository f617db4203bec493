//! Passing bytes between a client on loopback and an API server. TLS is theirs alone.

use std::{io, time::Duration};

use tokio::{
    io::AsyncWriteExt,
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::watch::Receiver,
    time::{sleep, timeout},
};

use super::choice::Table;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// How long no server may answer its probe before clients are refused. Until then they are kept waiting.
const HOLD: Duration = Duration::from_secs(3);
const CHUNK: usize = 32 << 10;

/// Serves each client from the best server in `table`. Ends only if it cannot listen.
///
/// The port is closed while there is no server. A kubelet repeats a request ten times if its connection is accepted
/// and then closed, and after a boot it mounts no volume meanwhile, not even those of the API server.
pub async fn serve(address: &str, mut table: Receiver<Table>) -> io::Error {
    loop {
        if let Err(error) = table.wait_for(Table::has_server).await {
            return io::Error::other(error);
        }
        let listener = match TcpListener::bind(address).await {
            Ok(listener) => listener,
            Err(error) => return error,
        };
        tokio::select! {
            () = accept(listener, table.clone()) => {}
            () = outage(&mut table) => tracing::warn!("no API server answers: refusing connections"),
        }
    }
}

async fn outage(table: &mut Receiver<Table>) {
    while table.wait_for(|table| !table.has_server()).await.is_ok()
        && timeout(HOLD, table.wait_for(Table::has_server)).await.is_ok()
    {}
}

async fn accept(listener: TcpListener, table: Receiver<Table>) {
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

async fn relay(mut client: TcpStream, mut table: Receiver<Table>) -> Option<()> {
    let candidates = timeout(HOLD, table.wait_for(Table::has_server)).await.ok()?.ok()?.candidates();
    for address in candidates {
        let Ok(Ok(mut server)) = timeout(CONNECT_TIMEOUT, TcpStream::connect(&address)).await else { continue };
        client.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        tokio::select! {
            _ = futures::future::try_join(pass(from_client, to_server), pass(from_server, to_client)) => {}
            _ = table.wait_for(|table| table.should_leave(&address)) => {}
        }
        break;
    }
    Some(())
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
    use crate::balancer::choice::{Answer, Role, Server};

    const READY: Option<Answer> = Some(Answer { ready: true, minor: 34 });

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
        let server = Server { role: Role::Member, rank: 0, answer: READY };
        let servers = [(back.local_addr().unwrap().to_string(), server)].into();
        let (_table, receiver) = watch::channel(Table { kubelet_minor: 34, servers });
        let mut client = TcpStream::connect(front.local_addr().unwrap()).await.unwrap();
        tokio::spawn(accept(front, receiver));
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
    async fn passes_over_a_closed_port_leaves_a_dead_server_and_refuses_when_none_is_left() {
        // Bound but not listening, so that no other test can take the port.
        let closed = tokio::net::TcpSocket::new_v4().unwrap();
        closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let addresses = [closed.local_addr().unwrap().to_string(), greeter(b'a').await, greeter(b'b').await];
        let server = |(address, rank)| (address, Server { role: Role::Member, rank, answer: READY });
        let servers = addresses.clone().into_iter().zip(0..).map(server).collect();
        let (table, receiver) = watch::channel(Table { kubelet_minor: 34, servers });
        // A port that only the balancer can listen on, since this socket never does.
        let reserved = tokio::net::TcpSocket::new_v4().unwrap();
        reserved.set_reuseaddr(true).and(reserved.bind("127.0.0.1:0".parse().unwrap())).unwrap();
        let balancer = reserved.local_addr().unwrap();
        let set = |index: usize, answer| {
            table.send_modify(|table| table.servers.get_mut(&addresses[index]).unwrap().answer = answer);
        };
        let connect = async || {
            let retry = async || TcpStream::connect(balancer).await;
            cluster::Deadline::after(Duration::from_secs(10)).retry(retry, |_| true).await.unwrap()
        };
        let story = async {
            let mut client = connect().await;
            assert_eq!(client.read_u8().await.unwrap(), b'a');
            set(1, None);
            assert!(client.read_u8().await.is_err(), "the connection stayed open");
            assert_eq!(connect().await.read_u8().await.unwrap(), b'b');

            set(0, None);
            set(2, None);
            sleep(HOLD + Duration::from_secs(1)).await;
            assert_eq!(TcpStream::connect(balancer).await.unwrap_err().kind(), io::ErrorKind::ConnectionRefused);
            set(1, READY);
            assert_eq!(connect().await.read_u8().await.unwrap(), b'a');
        };
        let address = balancer.to_string();
        tokio::select! {
            biased;
            error = serve(&address, receiver) => panic!("{error}"),
            () = story => {}
        }
    }
}

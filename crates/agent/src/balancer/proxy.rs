//! Passing bytes between a client on loopback and an API server. TLS is theirs alone.

use std::time::Duration;

use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch::Receiver,
    time::{sleep, timeout},
};

use super::choice::Table;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a client is kept waiting for any server to answer its probe, as just after boot.
const HOLD: Duration = Duration::from_secs(5);

/// Serves each client from the best server in `table`, for ever.
pub async fn serve(listener: TcpListener, table: Receiver<Table>) -> ! {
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
    let known = table.wait_for(|table| !table.candidates().is_empty());
    let candidates = timeout(HOLD, known).await.ok()?.ok()?.candidates();
    for address in candidates {
        let Ok(Ok(mut server)) = timeout(CONNECT_TIMEOUT, TcpStream::connect(&address)).await else { continue };
        client.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
        tokio::select! {
            _ = copy_bidirectional(&mut client, &mut server) => {}
            _ = table.wait_for(|table| table.should_leave(&address)) => {}
        }
        break;
    }
    Some(())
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
    async fn passes_over_a_closed_port_and_moves_clients_off_a_dead_server() {
        // Bound but not listening, so that no other test can take the port.
        let closed = tokio::net::TcpSocket::new_v4().unwrap();
        closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let addresses = [closed.local_addr().unwrap().to_string(), greeter(b'a').await, greeter(b'b').await];
        let server = |(address, rank)| (address, Server { role: Role::Member, rank, answer: READY });
        let servers = addresses.clone().into_iter().zip(0..).map(server).collect();
        let (table, receiver) = watch::channel(Table { kubelet_minor: 34, servers });
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let balancer = listener.local_addr().unwrap();
        tokio::spawn(serve(listener, receiver));

        let mut client = TcpStream::connect(balancer).await.unwrap();
        assert_eq!(client.read_u8().await.unwrap(), b'a');
        table.send_modify(|table| table.servers.get_mut(&addresses[1]).unwrap().answer = None);
        assert!(client.read_u8().await.is_err(), "the connection stayed open");
        assert_eq!(TcpStream::connect(balancer).await.unwrap().read_u8().await.unwrap(), b'b');
    }
}

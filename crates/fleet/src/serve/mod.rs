//! `node serve`: a host's end of a `fleet` command. It reads requests from standard input, and answers several at once.
//!
//! When the connection ends, what is changing the host is finished, and all else is dropped.

mod child;
mod configure;
mod connection;
mod credentials;
mod drain;
mod images;
mod inspect;
mod install;
mod kubelet;
mod lock;
mod nodes;
mod packages;
mod prepare;
mod proxy;
mod restore;
mod runtime;
mod static_pods;
mod survey;
mod upgrade;

use std::{cell::RefCell, time::Duration};

use cluster::Api;
use config::Timeouts;
use futures::{StreamExt, stream::FuturesUnordered};
use host::files;
use node::{Report, Result};
use render::paths::ADMIN_CONF;
use serde_json::{Value, json};
use workflow::{Setup, rotate::Options};

use self::{child::Child, connection::Connection, lock::FleetLock};
use crate::protocol::{self, Call, Hello, Request};

/// Serves one connection.
pub async fn run() -> Result {
    let (connection, mut calls) =
        Connection::open(&Hello { protocol: protocol::VERSION, identity: lock::identity()? })?;
    let (lock, mut kept, mut dropped) = (RefCell::new(None), FuturesUnordered::new(), FuturesUnordered::new());
    let serve = async |Call { id, request }| {
        let caller = connection.caller(id);
        caller.done(Box::pin(answer(request, &caller, &lock)).await);
    };
    loop {
        tokio::select! {
            call = calls.recv() => match call {
                Some(call) if call.request.outlasts_connection() => kept.push(serve(call)),
                Some(call) => dropped.push(serve(call)),
                None => break,
            },
            Some(()) = kept.next() => {}
            Some(()) = dropped.next() => {}
        }
    }
    drop(dropped);
    while kept.next().await.is_some() {}
    Ok(())
}

async fn answer(request: Request, report: &dyn Report, lock: &RefCell<Option<FleetLock>>) -> Result<Value> {
    match request {
        Request::Inspect { settings, files } => return Ok(json!(Box::pin(inspect::host(&settings, &files)).await?)),
        Request::MissingImages { settings, images } => return Ok(json!(images::missing(&settings, images).await?)),
        Request::Doctor => return Ok(json!(Box::pin(workflow::doctor::run(None, &node::Silent)).await?)),
        Request::Audit => return Ok(json!(workflow::doctor::audit_cis()?)),
        Request::Rotate(options) => return rotate(options, report).await,
        Request::Survey { documents, manifests } => {
            // Another control plane is asked next, so this one gives up early.
            let api = node::admin::connect(ADMIN_CONF, Duration::ZERO).await?.with_retry(patience());
            return Ok(json!(Box::pin(survey::cluster(&api, documents, &manifests)).await?));
        }
        Request::CreateCredentials { control_plane } => {
            return Ok(json!(credentials::create(&admin().await?, control_plane).await?));
        }
        Request::AwaitReady { nodes, timeout, has_network } => {
            return Ok(json!(nodes::await_ready(&admin().await?, nodes, timeout, has_network, report).await?));
        }
        Request::Kubeconfig => return Ok(json!(String::from_utf8(files::read(ADMIN_CONF)?)?)),

        Request::Lock { holder } => drop(lock.replace(Some(FleetLock::acquire(&holder, report).await?))),
        // The connection has stored it.
        Request::Upload { .. } => {}
        Request::Prepare { settings, files, kubelet, pause } => {
            prepare::run(&settings, &files, kubelet.as_ref(), &pause, report).await?;
        }
        Request::ImportImages { settings, name } => images::import(&settings, &name, report)?,
        Request::PullImages { settings, images } => images::pull(&settings, &images, report).await?,
        Request::SetUp { command, documents } => {
            let words: &[&str] = if command == Setup::Init { &["init", "--skip-token-print"] } else { &["join"] };
            Child::installed(words).config(Some(documents)).run(report).await?;
        }
        Request::Configure { settings, files, documents } => {
            configure::run(&settings, &files, documents, report).await?
        }
        Request::Upgrade { settings, version, part } => {
            upgrade::control_plane(&admin().await?, &settings, &version, part, report).await?
        }
        Request::FetchKubelet { version } => kubelet::fetch(&version, report)?,
        Request::SwitchKubelet { settings, version, timeout } => {
            upgrade::kubelet(&settings, &version, timeout, report).await?
        }
        Request::Reset { settings, ends_cluster } => {
            let reset = Child::own(&["reset", "--force"]).flag("cri-socket", settings.cri_socket);
            reset.flag("allow-quorum-loss", Some(ends_cluster)).run(report).await?;
        }
        Request::AwaitProxy => proxy::await_change(report).await?,
        Request::TouchEndpoints => proxy::touch_endpoints(&admin().await?).await?,
        Request::ChangeAddress { own, others } => {
            let mut change = Child::installed(&["node", "change-address", "--yes"]);
            change = own.into_iter().fold(change, Child::word);
            others
                .iter()
                .fold(change, |change, (old, new)| change.flag("moved", Some(format!("{old}={new}"))))
                .run(report)
                .await?;
        }
        Request::StopControlPlane => restore::stop_control_plane().await?,
        Request::Restore { validate, settings, name, address } => {
            restore::run(validate, &settings, name, address, report).await?
        }
        Request::SetDataAside => workflow::restore::set_aside(report)?,
        Request::DeleteCredentials => credentials::delete(&admin().await?).await?,
        Request::Declare(entries) => nodes::declare(&admin().await?, &entries).await?,
        Request::Mark(marks) => nodes::mark(&admin().await?, &marks).await?,
        Request::ApplyManifests { objects, timeout } => {
            cluster::manifests::apply(&admin().await?.with_retry(Duration::ZERO), &objects, timeout).await?;
        }
        Request::Drain { node, timeout, force } => drain::run(&admin().await?, &node, timeout, force, report).await?,
        Request::Uncordon { node } => cluster::drain::uncordon(&admin().await?, &node).await?,
        Request::RemoveNode { node, was_reset } => {
            let options = workflow::node_remove::Options { kubeconfig: None, allow_quorum_loss: false, yes: was_reset };
            Box::pin(workflow::node_remove::run(&node, options, report)).await?;
        }
    }
    Ok(Value::Null)
}

async fn rotate(options: Options, report: &dyn Report) -> Result<Value> {
    let mut child = Child::own(&["rotate", "--yes", "--output=json"]);
    child = options.what.iter().fold(child, Child::word);
    for (name, is_set) in [("abort", options.abort), ("now", options.now), ("dry-run", options.dry_run)] {
        child = child.flag(name, Some(is_set));
    }
    let output = child.input(&["ca-cert", "ca-key"], options.supplied).run(report).await?;
    Ok(serde_json::from_str(&output.concat())?)
}

async fn admin() -> Result<Api> {
    node::admin::connect(ADMIN_CONF, patience()).await
}

fn patience() -> Duration {
    Timeouts::default().kubernetes_api_call.as_std()
}

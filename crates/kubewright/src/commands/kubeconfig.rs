//! `kubeconfig`.

use clap::{ArgMatches, Command};
use config::{Duration, Kind};
use jiff::Timestamp;
use node::{
    Failure, Result,
    pki::{Pki, PkiDirectories, User, UserCredentials},
};

use crate::{
    documents,
    flags::{self, Given},
    phases,
    terminal::{caution, print},
};

const USUAL_LIFETIME: Duration = Duration::from_hours(365 * 24);

pub fn command() -> Command {
    let names = ["client-name", "config", "org", "token", "validity-period"];
    let user = flags::command("user", "Print a kubeconfig for another user", &names)
        .mut_arg("token", |token| token.help("A bearer token for the user to show, in place of a certificate"));
    phases::group("kubeconfig", "Make kubeconfig files").subcommand(user)
}

pub async fn run(matches: &ArgMatches) -> Result {
    let (_, given) = phases::chosen(matches);
    let name = given.required("client-name")?;
    let organizations = given.list("org");
    let credentials = match (given.text("token"), given.names().find(|name| ["org", "validity-period"].contains(name)))
    {
        (None, _) => {
            UserCredentials::Certificate { organizations: &organizations, lifetime: lifetime(given)?.as_std() }
        }
        (Some(token), None) => UserCredentials::Token(token),
        (Some(_), Some(flag)) => {
            return Err(Failure::new(format!("--{flag} describes a certificate, and with --token none is made")));
        }
    };
    let documents = documents::or_this_cluster(documents::load(given, &[])?, given, &[], true).await?;
    documents::warn(&documents);
    let mut host = documents::facts(&documents)?;
    if documents.get(Kind::Cluster, "controlPlaneEndpoint").is_some() {
        host = host.with_any_address();
    }
    let config::Init { init, cluster, .. } = documents.init(&host)?;
    let server = documents::control_plane(&init).cluster_url(&cluster)?;
    let pki = Pki::new(&cluster, PkiDirectories::of(&cluster));
    let outcome = pki.user_kubeconfig(User { name, credentials }, &server, Timestamp::now())?;
    outcome.warnings.iter().for_each(caution);
    print(&outcome.result.to_yaml())
}

fn lifetime(given: Given) -> Result<Duration> {
    let Some(text) = given.text("validity-period") else { return Ok(USUAL_LIFETIME) };
    let lifetime: Duration = text.parse().map_err(|error| Failure::new(format!("--validity-period: {error}")))?;
    if lifetime <= Duration::ZERO {
        return Err(Failure::new("--validity-period: it must be more than 0"));
    } else if lifetime > USUAL_LIFETIME {
        caution(format!("--validity-period is longer than {USUAL_LIFETIME}, and a certificate cannot be revoked"));
    }
    Ok(lifetime)
}

//! `token`.

use clap::{Arg, ArgAction, ArgMatches, Command};
use cluster::{Api, tokens};
use config::{BootstrapToken, CertificateKey, Kind::Init, Timeouts, Token};
use node::{Failure, Report, Result};
use serde_json::{Value, json};
use workflow::{Program, join_command::JoinCommand};

use crate::{
    documents::{self, Fields},
    flags::{self, Given},
    output::{self, Format, short_duration, table},
    phases::group,
    terminal::{Terminal, print},
};

const VALUE: &str = "token-value";

const FIELDS: Fields = &[
    ("description", Init, "bootstrapTokens[0].description"),
    ("groups", Init, "bootstrapTokens[0].groups"),
    ("ttl", Init, "bootstrapTokens[0].ttl"),
    ("usages", Init, "bootstrapTokens[0].usages"),
];

pub fn command() -> Command {
    let leaf = flags::command;
    let value = |help| Arg::new(VALUE).value_name("TOKEN").help(help);
    let create = ["certificate-key", "config", "description", "groups", "print-join-command", "ttl", "usages"];
    let shared = flags::arguments(&["dry-run"]).chain([flags::users_kubeconfig()]).map(|flag| flag.global(true));
    group("token", "Manage the bootstrap tokens by which nodes join").args(shared).subcommands([
        leaf("create", "Create a token, and print it", &create).arg(value("The token [default: a random one]")),
        output::attach(leaf("list", "List the tokens", &[])),
        leaf("delete", "Delete tokens", &[])
            .arg(value("Tokens, or their ids").required(true).action(ArgAction::Append)),
        leaf("generate", "Print a random token, and do not create it", &[]),
    ])
}

pub async fn run(program: Program, matches: &ArgMatches) -> Result {
    match matches.subcommand().map(|(name, inner)| (name, Given(inner))) {
        Some(("create", given)) => create(program, given).await,
        Some(("list", given)) => list(given).await,
        Some(("delete", given)) => delete(given).await,
        _ => print(&(node::secrets::token()?.expose() + "\n")),
    }
}

async fn create(program: Program, given: Given<'_>) -> Result {
    let mut documents = documents::load(given, FIELDS)?;
    if let Some(value) = given.text(VALUE) {
        documents.set(Init, "bootstrapTokens[0].token", value, "the token");
    }
    documents::warn(&documents);
    let key = given.text("certificate-key").map(str::parse::<CertificateKey>).transpose();
    let key = key.map_err(|error| Failure::new(format!("--certificate-key: {error}")))?.map(|key| key.expose());
    if key.is_some() && !given.switch("print-join-command") {
        return Err(Failure::new("cannot use --certificate-key without --print-join-command"));
    }
    let mut wanted = documents.bootstrap_tokens()?;
    for token in wanted.iter_mut().filter(|token| token.token.is_none()) {
        token.token = Some(node::secrets::token()?);
    }
    let first = wanted.first().and_then(|token| token.token.as_ref());
    // Build the output first, so that a failure here leaves no token that was never shown.
    let line = match (given.switch("print-join-command"), &key) {
        (false, _) => first.map(Token::expose).unwrap_or_default(),
        (true, None) => JoinCommand::new(program, &given.kubeconfig(), first)?.worker(" ") + " ",
        (true, Some(key)) => JoinCommand::new(program, &given.kubeconfig(), first)?.control_plane(" ", Some(key)),
    };
    if given.switch("dry-run") {
        Terminal::default().warn("[dryrun] Would create this token");
    } else {
        let api = connect(given).await?;
        for token in &wanted {
            tokens::create(&api, token).await?;
        }
    }
    print(&(line + "\n"))
}

async fn list(given: Given<'_>) -> Result {
    let format = Format::of(given)?;
    let listed = tokens::list(&connect(given).await?).await?.into_iter();
    let warn = |error: &render::Error| Terminal::default().warn(&format!("warning: {error}"));
    let found: Vec<_> = listed.filter_map(|token| token.inspect_err(warn).ok()).collect();
    let header = ["TOKEN", "TTL", "EXPIRES", "USAGES", "DESCRIPTION", "EXTRA GROUPS"];
    let text = || if found.is_empty() { String::new() } else { table(header, found.iter().map(row)) };
    format.print(&found.iter().map(object).collect::<Vec<_>>(), text)
}

async fn delete(given: Given<'_>) -> Result {
    let id = |text: String| match text.parse::<Token>() {
        Ok(token) => Ok(token.id().to_owned()),
        Err(_) if Token::is_id(&text) => Ok(text),
        Err(_) => Err(Failure::new("give each token as its id, [a-z0-9]{6}, or whole, [a-z0-9]{6}.[a-z0-9]{16}")),
    };
    let ids = given.list(VALUE).into_iter().map(id).collect::<Result<Vec<_>>>()?;
    if given.switch("dry-run") {
        return ids.iter().try_for_each(|id| print(&format!("[dryrun] Would delete bootstrap token {id:?}\n")));
    }
    let api = connect(given).await?;
    for id in ids {
        if !tokens::delete(&api, &id).await? {
            return Err(Failure::new(format!("failed to delete bootstrap token {id:?}: not found")));
        }
        print(&format!("bootstrap token {id:?} deleted\n"))?;
    }
    Ok(())
}

async fn connect(given: Given<'_>) -> Result<Api> {
    node::admin::connect(&given.kubeconfig(), Timeouts::default().kubernetes_api_call.as_std()).await
}

fn object(token: &BootstrapToken) -> Value {
    let mut object = json!(token);
    object["kind"] = json!("BootstrapToken");
    object["apiVersion"] = json!(output::API_VERSION);
    object
}

fn row(token: &BootstrapToken) -> [String; 6] {
    let or_none = |text: String| if text.is_empty() { "<none>".to_owned() } else { text };
    let left = |end: jiff::Timestamp| short_duration(end.duration_since(jiff::Timestamp::now()).as_secs());
    [
        token.token.as_ref().map(Token::expose).unwrap_or_default(),
        token.expires.map_or("<forever>".to_owned(), left),
        token.expires.map_or("<never>".to_owned(), |end| format!("{end:.0}")),
        or_none(token.usages.iter().map(|usage| usage.as_str()).collect::<Vec<_>>().join(",")),
        or_none(token.description.clone()),
        or_none(token.groups.join(",")),
    ]
}

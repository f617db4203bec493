//! Applying a plan, in full or not at all. The caller holds the host lock.

use config::yaml;
use render::{encryption, pods::Component};
use serde_json::Value;

use super::{
    Env, Plan, Service, Step,
    observe::{read_document, record_starts},
    record::{Applied, NodeRecord},
    undo::{UndoLog, document_text, parse, put_back},
};
use crate::{
    Failure, Result,
    etcd::{self, versions},
    manifest::Manifest,
    pods,
};

const SERVER_STAYS: &str =
    "kube-apiserver keeps its new manifest, as the old one could not decrypt what it has written";

/// Takes the plan's steps in order, each once the one before is ready. If one fails, everything is rolled back,
/// including what an interrupted run had changed.
pub async fn apply(env: &impl Env, plan: &Plan) -> Result {
    if let Some(refusal) = plan.refusals.first() {
        return Err(refusal.clone());
    }
    let needs_kubelet = plan.steps.iter().any(|step| step.restarts) && !plan.restarts(Service::Kubelet);
    if needs_kubelet && env.instance(Service::Kubelet).await.is_none() {
        return Err(Failure::new("the kubelet is not running, so no component would start again")
            .line("run 'systemctl start kubelet'"));
    }
    let mut log = match UndoLog::load(env)? {
        Some(log) => log,
        None => UndoLog::discard(env.files()).map(|()| UndoLog::default())?,
    };
    for step in &plan.steps {
        if let Err(failure) = take(env, plan, step, &mut log).await {
            return Err(match roll_back(env, &mut log).await {
                Ok(lines) => failure.lines(lines),
                Err(again) => failure.line(format!("putting the old files back has not helped: {again}")),
            });
        }
    }
    UndoLog::discard(env.files())?;
    NodeRecord::edit(env.files(), |services| {
        services.extend(plan.renders.iter().map(|(service, render)| (*service, Applied::finished(render))));
    })?;
    record_starts(env).await
}

/// After an interrupted change, makes sure that the node works: as that change left it, or else as it was before.
/// This needs no API. It says whether there was such a change.
pub async fn recover(env: &impl Env) -> Result<bool> {
    let Some(mut log) = UndoLog::load(env)? else { return Ok(false) };
    env.report().say("[restart] An earlier run was interrupted: checking the components that it changed");
    if let Err(failure) = revive(env, &mut log).await {
        let lines = roll_back(env, &mut log).await.map_err(|again| failure.clone().line(again))?;
        env.report().warn(&format!("[restart] {}", failure.lines(lines)));
    }
    Ok(true)
}

async fn take(env: &impl Env, plan: &Plan, step: &Step, log: &mut UndoLog) -> Result {
    let (files, service) = (env.files(), step.service);
    let text = |step: &Step| match step.writes() {
        true => Ok(yaml::to_string(&step.after)),
        false => document_text(files, step.service),
    };
    if let Some(render) = step.render.as_ref().filter(|_| step.writes()) {
        NodeRecord::add_pending(files, service, render)?;
    }
    if !step.restarts {
        change_credentials(env, step, log)?;
        return if step.writes() {
            files.write(&service.path(), text(step)?.as_bytes(), service.mode())
        } else {
            Ok(())
        };
    }
    let next = text(step)?;
    // A missing or unreadable document leaves nothing to stop, and nothing to go back to.
    if !step.before.is_null() {
        if service == Service::ETCD {
            log.etcd_members.extend(env.etcd_members().await);
        }
        // Without etcd, an API server leaves requests hanging. That blocks the kubelet, which then starts no new etcd.
        if let Some(server) =
            plan.step(Service::API_SERVER).filter(|server| service == Service::ETCD && server.restarts)
        {
            log.save_document(files, server.service, &text(server)?)?;
            may_stop(env, service).await?;
            env.stop(Component::ApiServer).await?;
        }
        log.save_document(files, service, &next)?;
        if let Service::Pod(component) = service {
            may_stop(env, service).await?;
            env.stop(component).await?;
        }
    }
    change_credentials(env, step, log)?;
    env.announce(service);
    env.start(service, &|| files.write(&service.path(), next.as_bytes(), service.mode())).await?;
    note_ready(env, service, log)
}

async fn may_stop(env: &impl Env, service: Service) -> Result {
    env.confirm_lease().await?;
    if service == Service::ETCD { env.check_etcd_may_stop().await } else { Ok(()) }
}

fn change_credentials(env: &impl Env, step: &Step, log: &mut UndoLog) -> Result {
    if step.credentials.is_empty() && step.files.is_empty() {
        return Ok(());
    }
    let paths = step.credentials.iter().flat_map(|change| env.files_of(change.leaf()));
    log.save_files(env.files(), paths.chain(step.files.iter().map(|file| file.path.clone())).collect())?;
    step.files.iter().try_for_each(|file| env.files().write(&file.path, file.content.as_bytes(), file.mode))?;
    step.credentials.iter().try_for_each(|change| env.change(change))?;
    log.torn.clear();
    log.store(env.files())
}

fn note_ready(env: &impl Env, service: Service, log: &mut UndoLog) -> Result {
    let Some(original) = log.documents.get(&service).map(|versions| parse(&versions.original)) else { return Ok(()) };
    if service == Service::ETCD {
        log.etcd_came_up = pods::image(&read_document(env, service)?) != pods::image(&original);
    } else if service == Service::API_SERVER && server_must_stay(env, &original, &read_document(env, service)?) {
        log.encrypting_server = Some(document_text(env.files(), service)?);
    } else {
        return Ok(());
    }
    log.store(env.files())
}

async fn revive(env: &impl Env, log: &mut UndoLog) -> Result {
    if log.rolling_back {
        return Err(Failure::new("that run had begun to roll back"));
    }
    log.restore_files(env.files(), |path| log.torn.contains(path))?;
    log.torn.clear();
    log.store(env.files())?;
    for service in Vec::from_iter(log.documents.keys().copied()) {
        env.revive(service).await?;
        note_ready(env, service, log)?;
    }
    Ok(())
}

/// Puts everything back, and says what it did. etcd's data is never touched.
async fn roll_back(env: &impl Env, log: &mut UndoLog) -> Result<Vec<String>> {
    let (files, mut lines) = (env.files(), Vec::new());
    if log.documents.is_empty() && log.files.is_empty() {
        return Ok(lines);
    }
    env.report().warn("[restart] Rolling back");
    // Roll back even if the undo log cannot be written.
    log.begin_rollback(files).ok();
    log.restore_files(files, |_| true)?;
    let mut first_failure = None;
    for (&service, versions) in &log.documents {
        if service == Service::ETCD && etcd_must_stay(env, log, &versions.original).await? {
            lines.push("etcd keeps its new image, as its data may be of the new version by now".to_owned());
            first_failure = first_failure.or(env.revive(service).await.err());
            continue;
        }
        let kept = log.encrypting_server.as_ref().filter(|_| service == Service::API_SERVER);
        let document = kept.unwrap_or(&versions.original);
        if first_failure.is_none() {
            let restarted = restart_as_before(env, log, service, document).await;
            first_failure = restarted.map(|line| lines.push(kept.map_or(line, |_| SERVER_STAYS.to_owned()))).err();
        }
        if first_failure.is_some() {
            put_back(files, &service.path(), document, service.mode())?;
        }
    }
    lines.extend((!log.files.is_empty()).then(|| "the certificates and kubeconfigs were put back".to_owned()));
    UndoLog::discard(files)?;
    first_failure.map_or(Ok(lines), Err)
}

/// etcd cannot go back to an earlier minor version once all members have run the next.
async fn etcd_must_stay(env: &impl Env, log: &UndoLog, original: &str) -> Result<bool> {
    let (before, now) = (parse(original), read_document(env, Service::ETCD)?);
    let (old, new) = (pods::image(&before), pods::image(&now));
    let agreed = if old == new { None } else { env.etcd_cluster_version(&log.etcd_members).await };
    Ok(versions::must_stay(old, new, log.etcd_came_up, agreed.as_ref()))
}

/// An API server cannot go back once it has written with a key that its `old` manifest lacks. It does go back if the
/// `new` manifest lacks the old key, as most data was written with that.
fn server_must_stay(env: &impl Env, old: &Value, new: &Value) -> bool {
    let flag = |pod| Manifest::of(Component::ApiServer, pod).flag(encryption::FLAG).map(str::to_owned);
    let path = |pod| etcd::on_host(pod, &flag(pod)?);
    if flag(new).is_none() || (flag(old), path(old)) == (flag(new), path(new)) {
        return false;
    }
    // With no flag the configuration is empty. It is `None` if the file cannot be read from the host.
    let config = |pod| flag(pod).map_or(Some(Vec::new()), |_| Some(env.files().read(&path(pod)?).ok()??.content));
    let reads = encryption::reads_new_writes;
    config(old).zip(config(new)).is_none_or(|(old, new)| reads(&new, &old) && !reads(&old, &new))
}

/// Runs a service with its `original` document again, and says what it did.
async fn restart_as_before(env: &impl Env, log: &UndoLog, service: Service, original: &str) -> Result<String> {
    let path = service.path();
    if let Service::Pod(component) = service {
        if read_document(env, service).is_ok_and(|found| found == parse(original)) {
            return env.revive(service).await.map(|()| format!("{path} is as it was, and {service} is ready again"));
        }
        let with_server = service == Service::ETCD && log.documents.contains_key(&Service::API_SERVER);
        for component in with_server.then_some(Component::ApiServer).into_iter().chain([component]) {
            // This node is already broken, so the rollback goes on without the Lease. Only etcd's quorum can stop it.
            env.confirm_lease().await.ok();
            if service == Service::ETCD
                && let Err(why) = env.check_etcd_may_stop().await
            {
                return env.revive(service).await.map(|()| format!("etcd keeps its present manifest: {why}"));
            }
            // Stopping writes a file too, and so may fail. `start` also works on a component that was not stopped.
            env.stop(component).await.ok();
        }
    }
    env.start(service, &|| put_back(env.files(), &path, original, service.mode())).await?;
    Ok(format!("{path} was put back, and {service} is ready again"))
}
